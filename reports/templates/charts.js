// Charts. Their specifications come from specs.py, and Vega draws them.

const chartOf = new WeakMap(); // by figure
const waiting = new Set(); // charts that are out of date
const MOST_DRAWN_AHEAD = 40; // charts that are drawn before the reader scrolls to them
let drawnAhead = 0;
let isDrawing = false;

class Chart {
  constructor(figure) {
    Object.assign(this, store[figure.dataset.chart]);
    this.figure = figure;
    this.canvas = figure.querySelector(".canvas");
    this.gallery = figure.closest(".gallery");
    this.isZoomed = false;
    // Reserved now, so that the page does not move when the chart is drawn.
    this.canvas.style.minHeight = `${this.chosenSpec().height + 45}px`;

    const name = figure.dataset.file;
    const controls = element("span", { className: "controls" });
    if (this.kind === "curves") controls.append(button("Zoom in", (event) => this.toggleZoom(event.target)));
    controls.append(
      button("SVG", async () => download(`${name}.svg`, await this.svg(), "image/svg+xml")),
      button("CSV", () => download(`${name}.csv`, this.csv, "text/csv")),
    );
    figure.querySelector("figcaption").append(controls);
    setUpReadout(this);
  }

  // The specification for a paper, with the reader's choices.
  chosenSpec() {
    const spec = structuredClone(this.spec);
    if (!this.gallery) return spec;
    delete spec.title.subtitle; // it counts what is drawn without a reader's choice
    const parameters = Object.fromEntries(spec.params.map((parameter) => [parameter.name, parameter]));
    const checked = new Set(all(this.gallery, ".legend input:checked").map((box) => box.value));
    const data = spec.data.values.filter((datum) => checked.has(datum.series));
    parameters.shown.value = [...new Set(data.map((datum) => datum.series))];
    parameters.spread.value = this.gallery.querySelector(".spread")?.value ?? "none";
    if (this.kind === "strips") spec.height = spec.usermeta.step * Math.max(1, data.filter((d) => !d.isLevel).length);
    if (this.isZoomed) zoomToEnd(spec, data);
    return spec;
  }

  screenSpec() {
    const spec = this.chosenSpec();
    delete spec.title; // the caption has it
    spec.background = null;
    spec.width = this.width;
    spec.autosize = { type: "fit-x", contains: "padding" };
    Object.assign(spec.config.axis, { labelColor: "currentColor", titleColor: "currentColor" });
    Object.assign(spec.config.legend, { labelColor: "currentColor", titleColor: "currentColor" });
    if (this.gallery) {
      const channels = spec.layer.flatMap((layer) => Object.values(layer.encoding));
      for (const channel of channels) if (channel.legend) channel.legend = null; // the check boxes are its legend
    }
    const values = spec.layer.find((layer) => layer.name === "values");
    if (this.kind !== "strips" && values.encoding.x.type === "quantitative") {
      const select = { type: "interval", zoom: "wheel![event.ctrlKey]" };
      values.params = [{ name: "zoom", select, bind: "scales" }];
    }
    return spec;
  }

  async draw() {
    this.width = this.canvas.clientWidth;
    this.view?.finalize();
    this.view = await viewOf(this.screenSpec(), this.canvas);
  }

  async svg() {
    await library;
    const view = await viewOf(this.chosenSpec(), element("div"));
    return view.toSVG().finally(() => view.finalize());
  }

  highlight(series) {
    if (this.gallery && this.view && this.view.signal("highlighted") !== series) {
      this.view.signal("highlighted", series).runAsync();
    }
  }

  toggleZoom(pressed) {
    this.isZoomed = !this.isZoomed;
    pressed.textContent = this.isZoomed ? "Zoom out" : "Zoom in";
    redraw([this]);
  }
}

async function viewOf(spec, container) {
  const options = { mode: "vega-lite", renderer: "svg", actions: false, tooltip: false, defaultStyle: false, hover: false };
  return (await vegaEmbed(container, spec, options)).view;
}

// To the second half of training, where the curves lie closest together.
function zoomToEnd(spec, data) {
  const values = data.filter((datum) => datum.isLevel || datum.x >= 45).map((datum) => datum.y);
  if (!values.length) return;
  const domains = { x: [45, 100], y: [Math.min(...values), Math.max(...values)] };
  for (const layer of spec.layer) {
    for (const axis of ["x", "y"]) if (layer.encoding[axis]) layer.encoding[axis].scale.domain = domains[axis];
  }
}

const library = unpack("chart-library").then((code) => new Function(code)());

function redraw(charts) {
  for (const chart of charts) waiting.add(chart);
  drawWaiting();
}

// One at a time, nearest to the screen first, so that the page answers the reader between any two.
async function drawWaiting() {
  if (isDrawing) return;
  isDrawing = true;
  try {
    await library;
    while (waiting.size) {
      const chart = nearest([...waiting], distanceFromScreen);
      if (distanceFromScreen(chart) > innerHeight && drawnAhead++ >= MOST_DRAWN_AHEAD) break;
      waiting.delete(chart);
      if (chart.figure.isConnected) await chart.draw();
      await new Promise((resume) => setTimeout(resume));
    }
  } finally {
    isDrawing = false;
  }
}

function distanceFromScreen(chart) {
  const box = chart.canvas.getBoundingClientRect();
  return Math.max(0, box.top - innerHeight, -box.bottom);
}

const sizes = new ResizeObserver((changes) => {
  const charts = changes.map((change) => chartOf.get(change.target.closest("figure")));
  const isResized = (chart) => chart.view && chart.canvas.clientWidth && chart.canvas.clientWidth !== chart.width;
  if (!matchMedia("print").matches) redraw(charts.filter(isResized));
});

function setUpChart(figure) {
  const chart = new Chart(figure);
  chartOf.set(figure, chart);
  sizes.observe(chart.canvas);
  waiting.add(chart);
}

function setUpGallery(gallery) {
  const charts = all(gallery, ".chart").map((figure) => chartOf.get(figure));
  const boxes = all(gallery, ".legend input");
  const count = gallery.querySelector(".shown-count");

  function update() {
    const shown = boxes.filter((box) => box.checked).length;
    if (count) count.textContent = shown < boxes.length ? `${shown} of ${boxes.length} shown.` : "";
    for (const chart of charts) chart.canvas.style.minHeight = `${chart.chosenSpec().height + 45}px`;
    redraw(charts);
  }

  gallery.addEventListener("change", update);
  for (const pressed of all(gallery, "[data-show]")) {
    pressed.addEventListener("click", () => {
      for (const box of boxes) box.checked = pressed.dataset.show === "all";
      for (const more of all(gallery, ".legend details")) more.open = true;
      update();
    });
  }
  for (const box of boxes) {
    const highlight = (series) => charts.forEach((chart) => chart.highlight(series));
    box.parentElement.addEventListener("pointerenter", () => highlight(box.checked ? box.value : ""));
    box.parentElement.addEventListener("pointerleave", () => highlight(""));
  }
  update();
}

addEventListener("scroll", drawWaiting, { passive: true });
addEventListener("beforeprint", () => {
  for (const chart of waiting) if (window.vegaEmbed && chart.figure.isConnected) chart.draw();
  waiting.clear();
});
