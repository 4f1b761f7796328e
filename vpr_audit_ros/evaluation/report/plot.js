// A canvas of marks that can be clicked and zoomed. SVG would crawl at 30,000 of them.
// A mark is {pair, at: [x, y], to?: [x, y], strength: 0 to 1, faded}, and later ones lie on top.

const MARGIN = {left: 56, right: 10, top: 8, bottom: 40};
const REACH = 8, LEAST_DRAG = 6;  // pixels

class Plot {
  constructor(canvas, labels, isMap, onOpen) {
    Object.assign(this, {canvas, labels, isMap, marks: [], path: [], whole: null, zoomed: null, dragStart: null});
    [this.zoomOut, this.caption] = canvas.nextElementSibling.children;
    const hint = this.caption.textContent, pointOf = event => [event.offsetX, event.offsetY];
    canvas.setAttribute("aria-label", labels.join(" against "));
    this.zoomOut.onclick = () => this.zoom(null);
    canvas.onpointerdown = event => {
      if (event.button !== 0) return;
      this.dragStart = pointOf(event);
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointercancel = () => { this.dragStart = null; this.draw(); };
    canvas.onpointermove = event => {
      if (this.dragStart) return this.drawBand(this.dragStart, pointOf(event));
      const pair = this.pairAt(pointOf(event));
      canvas.style.cursor = pair ? "pointer" : "crosshair";
      this.caption.textContent = pair ? `${fates[pair.code].title}: ${endsOf(pair)}` : hint;
    };
    canvas.onpointerup = event => {
      const start = this.dragStart, end = pointOf(event);
      if (!start) return;
      this.dragStart = null;
      this.wasDragged = end.every((value, axis) => Math.abs(value - start[axis]) >= LEAST_DRAG);
      this.zoom(this.wasDragged ? boundsOf([start, end].map(pixel => this.fromPixel(pixel))) : this.zoomed);
    };
    // A dialog that opened on pointerup would take the click that follows for one outside it, and close.
    canvas.onclick = event => {
      const pair = !this.wasDragged && this.pairAt(pointOf(event));
      if (pair) onOpen(pair);
    };
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  show(marks, path, extent) {
    const whole = boundsOf(extent).map(([low, high]) => {
      const margin = 0.03 * (high - low) || 1;
      return [low - margin, high + margin];
    });
    Object.assign(this, {marks, path, whole});
    this.draw();
  }

  zoom(bounds) {
    this.zoomed = bounds;
    this.zoomOut.hidden = !bounds;
    this.draw();
  }

  fit() {
    const {clientWidth, clientHeight} = this.canvas, bounds = this.zoomed ?? this.whole;
    this.size = [clientWidth - MARGIN.left - MARGIN.right, clientHeight - MARGIN.top - MARGIN.bottom];
    const scales = bounds.map(([low, high], axis) => this.size[axis] / (high - low));
    const [x, y] = this.isMap ? scales.map(() => Math.min(...scales)) : scales;
    this.scale = [x, -y];
    this.middle = bounds.map(([low, high]) => (low + high) / 2);
    this.centre = [MARGIN.left + this.size[0] / 2, MARGIN.top + this.size[1] / 2];
  }

  toPixel(point) {
    return point.map((value, axis) => this.centre[axis] + (value - this.middle[axis]) * this.scale[axis]);
  }

  fromPixel(pixel) {
    return pixel.map((value, axis) => this.middle[axis] + (value - this.centre[axis]) / this.scale[axis]);
  }

  // Dots win over lines, and among dots that overlap, the one on top.
  pairAt(pixel) {
    if (pixel.some((value, axis) => Math.abs(value - this.centre[axis]) > this.size[axis] / 2)) return null;
    let best = null, least = REACH;
    for (const mark of this.marks) {
      if (mark.faded) continue;
      const at = this.toPixel(mark.at);
      const toDot = Math.max(Math.hypot(pixel[0] - at[0], pixel[1] - at[1]), 1.5);
      const distance = mark.to ? Math.min(toDot, REACH / 2 + distanceToLine(pixel, at, this.toPixel(mark.to))) : toDot;
      if (distance <= least) [best, least] = [mark.pair, distance];
    }
    return best;
  }

  draw() {
    if (!this.whole) return;
    const {canvas} = this, pen = canvas.getContext("2d");
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.fit();
    this.drawAxes(pen);
    pen.beginPath();
    pen.rect(MARGIN.left, MARGIN.top, ...this.size);
    pen.clip();
    stroke(pen, this.path.map(point => this.toPixel(point)), "#afb8c1", 1.5);
    for (const mark of this.marks) this.drawMark(pen, mark);
    pen.globalAlpha = 1;
    this.picture = null;
  }

  drawMark(pen, {pair, at, to, strength, faded}) {
    const [x, y] = this.toPixel(at), colour = fates[pair.code].colour;
    const room = this.isMap ? 0 : Math.min(...this.scale.map(Math.abs), 10) / 3;
    const radius = 1 + (1.5 + room) * strength, opacity = faded ? 0.06 : 0.15 + 0.85 * strength;
    pen.globalAlpha = opacity / 2;
    if (to) stroke(pen, [[x, y], this.toPixel(to)], colour, 1);
    pen.globalAlpha = opacity;
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
    if (pair.group === "false closure" && !faded) {
      for (const side of [-5, 5]) stroke(pen, [[x - 5, y - side], [x + 5, y + side]], "#cf222e", 2);
    }
  }

  drawAxes(pen) {
    const [width, height] = this.size, bottom = MARGIN.top + height;
    const shown = boundsOf([[MARGIN.left, bottom], [MARGIN.left + width, MARGIN.top]].map(pixel => this.fromPixel(pixel)));
    Object.assign(pen, {font: "12px system-ui", fillStyle: "#59636e", textAlign: "center", textBaseline: "middle"});
    shown.forEach((range, axis) => {
      for (const tick of ticksOf(range, this.isMap ? 0 : 1)) {
        const [x, y] = this.toPixel([tick, tick]);
        stroke(pen, axis ? [[MARGIN.left, y], [MARGIN.left + width, y]] : [[x, MARGIN.top], [x, bottom]], "#eef1f4", 1);
        pen.fillText(tick, ...(axis ? [MARGIN.left - 20, y] : [x, bottom + 11]));
      }
    });
    pen.strokeStyle = "#d0d7de";
    pen.strokeRect(MARGIN.left, MARGIN.top, width, height);
    pen.fillText(this.labels[0], this.centre[0], bottom + 30);
    pen.rotate(-Math.PI / 2);
    pen.fillText(this.labels[1], -this.centre[1], 8);
    pen.rotate(Math.PI / 2);
  }

  drawBand([x, y], end) {
    const pen = this.canvas.getContext("2d");
    this.picture ??= pen.getImageData(0, 0, this.canvas.width, this.canvas.height);
    pen.putImageData(this.picture, 0, 0);
    pen.fillStyle = "#0b5cd522";
    pen.fillRect(x, y, end[0] - x, end[1] - y);
  }
}

function stroke(pen, pixels, colour, width) {
  Object.assign(pen, {strokeStyle: colour, lineWidth: width});
  pen.beginPath();
  for (const pixel of pixels) pen.lineTo(...pixel);
  pen.stroke();
}

function boundsOf(points) {
  const widened = axis => ([low, high], point) => [Math.min(low, point[axis]), Math.max(high, point[axis])];
  return [0, 1].map(axis => points.reduce(widened(axis), [Infinity, -Infinity]));
}

function ticksOf([low, high], leastStep) {
  const rough = Math.max((high - low) / 7, leastStep), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough), first = Math.ceil(low / step);
  return Array.from({length: Math.floor(high / step) - first + 1}, (_, n) => +((first + n) * step).toPrecision(12));
}

function distanceToLine([x, y], [ax, ay], [bx, by]) {
  const dx = bx - ax, dy = by - ay;
  const along = Math.min(Math.max(((x - ax) * dx + (y - ay) * dy) / (dx * dx + dy * dy || 1), 0), 1);
  return Math.hypot(x - ax - along * dx, y - ay - along * dy);
}
