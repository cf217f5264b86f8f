// A point on a chart that the mouse, a finger or the arrow keys can move.

const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

class DragHandle {
  isDragging = false;

  /**
   * @param {HTMLButtonElement} button A child of an element that covers the plot area.
   * @param {function(number[]): void} onMove Receives the point to which the user moved it.
   * @param {function(): void} onRelease Called when a drag ends.
   */
  constructor(button, onMove, onRelease = () => {}) {
    this.button = button;
    const moveTo = (point) => onMove(point.map((coordinate) => clampValue(coordinate, 0, 1)));
    let grabOffset;
    button.addEventListener("pointerdown", (event) => {
      button.setPointerCapture(event.pointerId);
      grabOffset = addScaled(this.point, -1, this.#locatePointer(event));
      this.isDragging = true;
    });
    button.addEventListener("pointermove", (event) => {
      if (this.isDragging) moveTo(addScaled(this.#locatePointer(event), 1, grabOffset));
    });
    button.addEventListener("lostpointercapture", () => {
      this.isDragging = false;
      onRelease();
    });
    button.addEventListener("keydown", (event) => {
      const direction = KEY_DIRECTIONS[event.key];
      if (!direction) return;
      event.preventDefault();
      moveTo(addScaled(this.point, event.shiftKey ? 0.004 : 0.02, direction));
    });
  }

  #locatePointer({ clientX, clientY }) {
    const { left, right, top, bottom } = this.button.parentElement.getBoundingClientRect();
    return [normalizeValue(clientX, [left, right]), normalizeValue(clientY, [bottom, top])];
  }

  /** Position the button at `point` or, if that is out of view, at the nearest edge. */
  setPosition(point) {
    this.point = point.map((coordinate) => clampValue(coordinate || 0, 0, 1));
    this.button.style.left = `${100 * this.point[0]}%`;
    this.button.style.bottom = `${100 * this.point[1]}%`;
  }
}
