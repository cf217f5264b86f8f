// The form of the settings. Each control reports a change to its own setting and to no other.

/** Parse a typed number, with a point or a comma as its decimal mark. Return NaN if it is blank. */
function parseDecimal(text) {
  return Number(text.normalize("NFKC").trim().replace(/[,。]/, ".") || NaN);
}

class SettingsForm {
  /**
   * @param {HTMLFormElement} form
   * @param {object} data `PlayerData.script_data` in player.py.
   * @param {function(Partial<Settings>): void} onChange
   */
  constructor(form, data, onChange) {
    this.form = form;
    this.data = data;
    // "input" follows a slider as it moves. Typed text is applied only once it is committed.
    form.addEventListener("input", ({ target }) => {
      if (target.type === "radio") onChange({ [target.name]: target.value });
      if (target.type !== "range") return;
      this.activeSlider = target;
      onChange({ [target.dataset.setting]: this.#readSlider(target) });
      this.activeSlider = null;
    });
    form.addEventListener("change", ({ target }) => {
      if (target.type !== "text") return;
      const value = this.#parseField(target);
      target.setCustomValidity(value === undefined ? target.title : "");
      if (target.reportValidity()) onChange({ [target.name]: value });
    });
    form.addEventListener("submit", (event) => event.preventDefault());
    form.querySelector("#tune").addEventListener("click", () => {
      onChange({ learningRate: computeTunedRate(this.run.problem, this.run.settings) });
    });
  }

  /** Return null, which means the full batch, if `batchSize` covers every row on the page. */
  #normalizeBatchSize(batchSize) {
    return batchSize < this.data.problem.sample.rowCount ? batchSize : null;
  }

  /** Return the value of the setting that is typed in `field`, or undefined if it is invalid. */
  #parseField({ name, value: text }) {
    if (name === "learningRate" || name === "momentum") {
      const value = parseDecimal(text);
      const isValid = name === "momentum" ? value >= 0 && value < 1 : value > 0 && value < Infinity;
      return isValid ? value : undefined;
    }
    if (!text.trim()) return null;
    const count = parseDecimal(text.replaceAll(",", ""));
    if (!Number.isInteger(count) || count < (name === "batchSize" ? 1 : 0)) return undefined;
    return name === "batchSize" ? this.#normalizeBatchSize(count) : count;
  }

  /** Return the value of the setting at the position of `slider`. */
  #readSlider(slider) {
    const { valueAsNumber: position, dataset } = slider;
    if (dataset.setting === "momentum") return position;
    if (dataset.setting === "batchSize") return this.data.batchSizes[position];
    return roundToDigits(10 ** interpolateValue(position / slider.max, this.rateExponents), 3);
  }

  /** Return the base-10 limits of the rate slider. Only the scaling and Adam change them. */
  #computeRateExponents({ problem, settings, stableRate }) {
    if (stableRate === null) return [1e-3, 30].map((factor) => Math.log10(factor * computeTunedRate(problem, settings)));
    const [fullBatchRate, smallestBatchRate] = [null, this.data.batchSizes[0]].map((batchSize) =>
      computeStableRate(problem, { rule: "gd", batchSize }));
    return [Math.min(fullBatchRate / 300, smallestBatchRate / 20), 3 * fullBatchRate].map(Math.log10);
  }

  /** Set the field and the slider of the setting `name`, except a slider that is being moved. */
  #showSetting(name, value, sliderPosition, description) {
    const field = this.form.elements[name];
    field.value = value === null ? "" : formatNumber(value, Number.isInteger(value) ? 15 : 5).replaceAll(",", "");
    field.setCustomValidity("");
    const slider = this.form.querySelector(`[data-setting=${name}]`);
    if (slider && slider !== this.activeSlider) slider.value = sliderPosition;
    slider?.setAttribute("aria-valuetext", description ?? field.value);
  }

  /** Show the settings of `run` and its stable limit. `batchName` describes its batch size. */
  showRun(run, batchName) {
    const { form, data } = this;
    const { settings, stableRate } = run;
    this.run = run;
    this.rateExponents = this.#computeRateExponents(run);
    const locateRate = (rate) => normalizeValue(Math.log10(rate), this.rateExponents);
    for (const radio of form.querySelectorAll("[type=radio]")) radio.checked = radio.value === settings[radio.name];
    const batchIndex = data.batchSizes.findIndex((size) => (size ?? Infinity) >= (settings.batchSize ?? Infinity));
    const ratePosition = form.querySelector("#rate").max * locateRate(settings.learningRate);
    this.#showSetting("learningRate", settings.learningRate, ratePosition);
    this.#showSetting("momentum", settings.momentum, settings.momentum);
    this.#showSetting("batchSize", settings.batchSize, batchIndex, batchName);
    this.#showSetting("stepCount", settings.stepCount);
    for (const input of form.querySelectorAll("#momentum-setting input")) input.disabled = settings.rule === "gd";

    const limitMark = form.querySelector("#stable-limit");
    limitMark.hidden = stableRate === null;
    if (stableRate === null) return;
    limitMark.textContent = formatMessage(data.messages.stableLimit, { limit: formatStableRate(stableRate) });
    limitMark.style.setProperty("--limit-position", Math.max(locateRate(stableRate), 0));
    limitMark.classList.toggle("flipped", locateRate(stableRate) < 0.5);
  }
}
