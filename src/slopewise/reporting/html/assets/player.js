// The descent player. Jinja concatenates its parts into one scope, so they must not contain
// Jinja's delimiters. player.py documents the data that they read.
{% if player %}
(() => {
"use strict";
{% include "player/problem.js" +%}
{% include "player/descent.js" +%}
{% include "player/learning_rates.js" +%}
{% include "player/run.js" +%}
{% include "player/lessons.js" +%}
{% include "player/formatting.js" +%}
{% include "player/captions.js" +%}
{% include "player/drawing.js" +%}
{% include "player/handles.js" +%}
{% include "player/surface_view.js" +%}
{% include "player/surface_chart.js" +%}
{% include "player/fit_chart.js" +%}
{% include "player/loss_chart.js" +%}
{% include "player/settings_form.js" +%}
{% include "player/playback.js" +%}
{% include "player/controller.js" +%}
const section = document.querySelector("#player");
section.controller = new PlayerController(section);
})();
{% endif %}
