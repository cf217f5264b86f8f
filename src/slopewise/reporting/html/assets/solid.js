// The 3-D charts: an orthographic view of points and a surface, rotated by pointer or arrow keys.
// Jinja includes this file, so it must not contain Jinja's delimiters.

/** @typedef {[number, number, number]} Vertex A position in the cube from -1 to 1. */

/**
 * Draw a 3-D chart, and redraw it whenever the user rotates it.
 * @param {HTMLElement} figure It contains an empty SVG, and the JSON from plotting/svg.py.
 */
function initializeChart3D(figure) {
  const SCALE = 112; // SVG units per unit of the cube.
  const MAX_ELEVATION = 0.9; // In radians.
  const RADIANS_PER_KEY_PRESS = 0.12;
  const RADIANS_PER_PIXEL = 0.01;
  const MIN_TICK_SPACING = 45; // In SVG units.
  const DESCENT_DOT_SIZE = 4;
  const KEY_DIRECTIONS = {
    ArrowLeft: [-1, 0],
    ArrowRight: [1, 0],
    ArrowUp: [0, -1],
    ArrowDown: [0, 1],
  };

  const {
    points,
    beneath: pointsBelowSurface,
    heldOut: heldOutPoints,
    isPath: isDescentPath,
    size: dotSize,
    surface: surfaceGrid,
    optimum: optimumGrid,
    axes: [xAxis, yAxis, zAxis],
  } = JSON.parse(figure.querySelector("script").textContent);
  const svg = figure.querySelector("svg");
  let azimuth = 0.62;
  let elevation = isDescentPath ? 0.6 : 0.32;
  let previousPointerEvent = null;

  /**
   * Project a vertex to SVG coordinates, for the current azimuth and elevation.
   * @param {Vertex} vertex
   * @returns {[number, number]}
   */
  function projectVertex([x, y, z]) {
    const horizontal = x * Math.cos(azimuth) - y * Math.sin(azimuth);
    const depth = x * Math.sin(azimuth) + y * Math.cos(azimuth);
    const vertical = z * Math.cos(elevation) + depth * Math.sin(elevation);
    return [SCALE * horizontal, -SCALE * vertical];
  }

  /**
   * Format the projection of `vertex` as "x y".
   * @param {Vertex} vertex
   * @returns {string}
   */
  function formatVertex(vertex) {
    const [x, y] = projectVertex(vertex);
    return `${x.toFixed(1)} ${y.toFixed(1)}`;
  }

  /**
   * Return the path data of a polyline through `vertices`.
   * @param {...Vertex} vertices
   * @returns {string}
   */
  function formatPolyline(...vertices) {
    return `M${vertices.map(formatVertex).join(",")}`;
  }

  /**
   * Append an element to the SVG.
   * @param {string} tagName
   * @param {Record<string, string | number>} attributes
   * @param {string} [text]
   */
  function appendElement(tagName, attributes, text = "") {
    const element = document.createElementNS(svg.namespaceURI, tagName);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    svg.append(element);
  }

  /**
   * Draw `text` near the projection of `vertex`.
   * @param {Vertex} vertex
   * @param {[number, number]} offset In SVG units.
   * @param {string} text
   * @param {Record<string, string>} [attributes]
   */
  function drawLabel(vertex, [offsetX, offsetY], text, attributes = {}) {
    const [x, y] = projectVertex(vertex);
    appendElement("text", { x: x + offsetX, y: y + offsetY, ...attributes }, text);
  }

  /**
   * Draw each of `vertices` as a very short stroke with round caps.
   * @param {string} className
   * @param {Vertex[]} vertices
   * @param {number} diameter In CSS pixels.
   */
  function drawDots(className, vertices, diameter) {
    const pathData = vertices.map((vertex) => `M${formatVertex(vertex)}h.1`).join("");
    appendElement("path", { class: className, d: pathData, "stroke-width": diameter });
  }

  /** Draw the grid on the bottom face and the two back faces of the cube, and the three axes. */
  function drawAxes() {
    const farX = Math.sin(azimuth) >= 0 ? 1 : -1;
    const farY = Math.cos(azimuth) >= 0 ? 1 : -1;
    const nearX = -farX;
    const nearY = -farY;
    const gridLines = [
      ...xAxis.ticks.map(([x]) => formatPolyline([x, nearY, -1], [x, farY, -1], [x, farY, 1])),
      ...yAxis.ticks.map(([y]) => formatPolyline([nearX, y, -1], [farX, y, -1], [farX, y, 1])),
      ...zAxis.ticks.map(([z]) => formatPolyline([nearX, farY, z], [farX, farY, z], [farX, nearY, z])),
    ];
    appendElement("path", { class: "grid-lines", d: gridLines.join("") });

    const bottomOutline = formatPolyline(
      [farX, farY, -1],
      [nearX, farY, -1],
      [nearX, nearY, -1],
      [farX, nearY, -1],
      [farX, farY, -1],
    );
    // The z axis is the leftmost vertical edge.
    const [leftX, leftY] = farX === farY ? [nearX, farY] : [farX, nearY];
    const zAxisLine = formatPolyline([leftX, leftY, -1], [leftX, leftY, 1]);
    appendElement("path", { class: "edges", d: bottomOutline + zAxisLine });

    drawHorizontalAxisLabels(xAxis, (x) => [x, nearY, -1]);
    drawHorizontalAxisLabels(yAxis, (y) => [nearX, y, -1]);
    for (const [z, text] of zAxis.ticks) drawLabel([leftX, leftY, z], [-7, 0], text, { class: "y" });
    const titleAttributes = { class: "axis-title", style: "text-anchor: start" };
    drawLabel([leftX, leftY, 1], [-40, -18], zAxis.name, titleAttributes);
  }

  /**
   * Draw the title of the x or y axis, and as many of its tick labels as fit.
   * @param {object} axis Its `name`, and its `ticks` as pairs of a coordinate and a label.
   * @param {(coordinate: number) => Vertex} toVertex Maps a coordinate onto the axis's edge.
   */
  function drawHorizontalAxisLabels({ name, ticks }, toVertex) {
    const [startX, startY] = projectVertex(toVertex(-1));
    const [middleX] = projectVertex(toVertex(0));
    const [endX, endY] = projectVertex(toVertex(1));
    const length = Math.hypot(endX - startX, endY - startY);
    if (length < SCALE / 2) return; // The axis points at the viewer, so no label fits.

    // The steeper the axis is on screen, the further its labels shift away from the cube.
    const shift = Math.sign(middleX) * Math.min(1, 2 * Math.abs(endY - startY) / length);
    const stride = Math.ceil(MIN_TICK_SPACING * ticks.length / length);
    for (let index = 0; index < ticks.length; index += stride) {
      const [coordinate, text] = ticks[index];
      drawLabel(toVertex(coordinate), [shift * (6 + 3 * text.length), 12], text);
    }
    drawLabel(toVertex(0), [shift * 62, 46], name, { class: "axis-title" });
  }

  /**
   * Return the path data of a closed quadrilateral for each cell of `grid`.
   * @param {Vertex[][]} grid
   * @returns {string}
   */
  function formatMesh(grid) {
    let pathData = "";
    for (let rowIndex = 1; rowIndex < grid.length; rowIndex++) {
      const row = grid[rowIndex];
      const previousRow = grid[rowIndex - 1];
      for (let index = 1; index < row.length; index++) {
        const corners = [row[index], row[index - 1], previousRow[index - 1], previousRow[index]];
        pathData += `${formatPolyline(...corners)}z`;
      }
    }
    return pathData;
  }

  /**
   * Return the path data of the closed boundary of `grid`.
   * @param {Vertex[][]} grid
   * @returns {string}
   */
  function formatBoundary(grid) {
    const firstColumn = grid.map((row) => row[0]);
    const lastColumn = grid.map((row) => row.at(-1));
    const sides = [grid[0], lastColumn, grid.at(-1).toReversed(), firstColumn.toReversed()];
    return `${formatPolyline(...sides.flat())}z`;
  }

  /** Replace the contents of the SVG with the current view. */
  function drawChart() {
    svg.replaceChildren();
    drawAxes();
    // The view is never from below, so points below the surface are painted before it.
    drawDots("below-surface", pointsBelowSurface, dotSize);
    const surfaceClass = isDescentPath ? "surface loss-surface" : "surface";
    appendElement("path", { class: surfaceClass, d: formatMesh(surfaceGrid) });
    if (optimumGrid.length) {
      appendElement("path", { class: "optimum", d: formatBoundary(optimumGrid) });
    }
    if (isDescentPath) {
      if (points.length) appendElement("path", { class: "steps", d: formatPolyline(...points) });
      drawDots("steps", points, DESCENT_DOT_SIZE);
    } else {
      drawDots("points", points, dotSize);
    }
    drawDots("held-out", heldOutPoints, dotSize);
  }

  /**
   * Rotate the view and redraw. The elevation is clamped between 0 and `MAX_ELEVATION`.
   * @param {number} azimuthDelta In radians.
   * @param {number} elevationDelta In radians.
   */
  function rotateView(azimuthDelta, elevationDelta) {
    azimuth += azimuthDelta;
    elevation = Math.min(Math.max(elevation + elevationDelta, 0), MAX_ELEVATION);
    drawChart();
  }

  svg.addEventListener("pointerdown", (event) => {
    svg.setPointerCapture(event.pointerId);
    previousPointerEvent = event;
  });
  svg.addEventListener("pointermove", (event) => {
    if (!svg.hasPointerCapture(event.pointerId)) return;
    const deltaX = event.clientX - previousPointerEvent.clientX;
    const deltaY = event.clientY - previousPointerEvent.clientY;
    rotateView(RADIANS_PER_PIXEL * deltaX, RADIANS_PER_PIXEL * deltaY);
    previousPointerEvent = event;
  });
  svg.addEventListener("keydown", (event) => {
    const direction = KEY_DIRECTIONS[event.key];
    if (!direction) return;
    event.preventDefault();
    const [signX, signY] = direction;
    rotateView(RADIANS_PER_KEY_PRESS * signX, RADIANS_PER_KEY_PRESS * signY);
  });

  drawChart();
}

document.querySelectorAll("figure.solid").forEach(initializeChart3D);
