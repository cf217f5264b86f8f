// The step that is shown, and the controls that change it.

const FRAME_DELAY_MS = 70;
const SLOW_FRAME_DELAY_MS = 260;
const SLOW_FRAME_COUNT = 8; // The first steps are the largest, so they play more slowly.
const FRAME_INDEX_GROWTH = 1.04; // Later frames are skipped, so that any run plays in seconds.

class Playback {
  step = 0;
  #recordedSteps = [0];
  #timeoutId = null;

  /**
   * @param {HTMLElement} section The section that player.html renders.
   * @param {function(): void} onStepChange
   */
  constructor(section, onStepChange) {
    this.onStepChange = onStepChange;
    this.slider = section.querySelector("#step");
    this.playButton = section.querySelector("#play");
    const getResumeStep = () => (this.step < this.lastStep ? this.step : 0);
    this.playButton.addEventListener("click", () => {
      if (this.#timeoutId === null) this.playFromStep(getResumeStep());
      else this.pauseAtStep(this.step);
    });
    section.querySelector("#next-step").addEventListener("click", () => this.pauseAtStep(getResumeStep() + 1));
    section.querySelector("#reset").addEventListener("click", () => this.pauseAtStep(0));
    this.slider.addEventListener("input", () => this.pauseAtStep(this.#recordedSteps[this.slider.value]));
  }

  get lastStep() {
    return this.#recordedSteps.at(-1);
  }

  /** Span the steps of `runs`. The step is kept, unless it was the last: then it is the new last. */
  setRuns(runs) {
    const wasAtEnd = this.step >= this.lastStep;
    const steps = new Set(runs.flatMap((run) => run.frames.map((frame) => frame.step)));
    this.#recordedSteps = [...steps].sort((a, b) => a - b);
    this.slider.max = steps.size - 1;
    this.#showStep(wasAtEnd ? this.lastStep : this.step);
  }

  #showStep(step) {
    this.step = Math.min(step, this.lastStep);
    this.slider.value = this.#recordedSteps.findLastIndex((recordedStep) => recordedStep <= this.step);
    this.onStepChange();
  }

  pauseAtStep(step) {
    clearTimeout(this.#timeoutId);
    this.#timeoutId = null;
    this.playButton.textContent = this.playButton.dataset.playLabel;
    this.#showStep(step);
  }

  /** Show `step` and schedule the next frame, or pause if it is the last. */
  playFromStep(step) {
    if (step >= this.lastStep) return this.pauseAtStep(step);
    clearTimeout(this.#timeoutId);
    this.#showStep(step);
    this.playButton.textContent = this.playButton.dataset.pauseLabel;
    this.#timeoutId = setTimeout(() => {
      const nextIndex = Math.floor(this.slider.valueAsNumber * FRAME_INDEX_GROWTH) + 1;
      this.playFromStep(this.#recordedSteps[nextIndex] ?? this.lastStep);
    }, step < SLOW_FRAME_COUNT ? SLOW_FRAME_DELAY_MS : FRAME_DELAY_MS);
  }
}
