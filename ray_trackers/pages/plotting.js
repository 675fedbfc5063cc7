// Draws Plotly charts in the page's colours, one at a time, so that the page keeps responding.
"use strict";

const plotting = (() => {
  const SLOW_MILLISECONDS = 100;
  const charts = [];
  // By a chart's name. Plotly's `uirevision` forgets a zoom when new data moves an axis's range.
  const zooms = new Map();
  const slowOnes = new WeakSet();
  let isDrawing = false;

  const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

  // Plotly reads tags in any text that it is given.
  const plain = (text) =>
    String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

  const axis = (title, more = {}) => ({
    title: title ? { text: plain(title), standoff: 8 } : undefined,
    gridcolor: colour("grid"),
    linecolor: colour("rule"),
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    minexponent: 4,
    ...more,
  });

  const frame = () => ({
    margin: { l: 8, r: 12, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("faint") },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: {
      align: "left",
      bgcolor: colour("card"),
      bordercolor: colour("rule"),
      font: { color: colour("ink"), size: 12 },
    },
  });

  function isInView({ element }) {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }

  async function drawStale() {
    if (isDrawing) return;
    isDrawing = true;
    document.body.dataset.charts = "drawing";
    try {
      for (;;) {
        await new Promise((resolve) => setTimeout(resolve));
        // One that is slow to draw waits until it is scrolled to.
        const stale = charts.filter((chart) => chart.isStale && (!slowOnes.has(chart.element) || isInView(chart)));
        if (!stale.length) break;
        await draw(stale.find(isInView) ?? stale[0]);
      }
      document.body.dataset.charts = "drawn";
    } finally {
      isDrawing = false;
    }
  }

  function noteZoom(axes, layout, change, doubleClick) {
    for (const name of ["xaxis", "yaxis"]) {
      const has = (field) => `${name}.${field}` in change;
      if (has("range[0]") || has("range[1]")) axes[name] = { range: [...layout[name].range], autorange: false };
      else if (has("autorange") && doubleClick === "autosize") axes[name] = { range: undefined, autorange: true };
      else if (has("autorange") || has("range")) delete axes[name];
    }
  }

  async function draw(chart) {
    const { element, name } = chart;
    const start = performance.now();
    chart.isStale = false;
    const { traces, layout, revision, doubleClick = "reset+autosize" } = chart.describe();
    if (!zooms.has(name) || zooms.get(name).revision !== revision) zooms.set(name, { revision, axes: {} });
    const { axes } = zooms.get(name);
    for (const [axis, zoom] of Object.entries(axes)) layout[axis] = { ...layout[axis], ...structuredClone(zoom) };
    const options = { displayModeBar: false, responsive: true, showTips: false, doubleClick };
    await Plotly.react(element, traces, { ...frame(), ...layout }, options);
    const plotly_relayout = (change) => noteZoom(axes, element.layout, change, doubleClick);
    for (const [event, handler] of Object.entries({ ...chart.handlers, plotly_relayout })) {
      element.removeAllListeners(event);
      element.on(event, handler);
    }
    slowOnes[performance.now() - start > SLOW_MILLISECONDS ? "add" : "delete"](element);
  }

  // `describe` returns the traces, the layout, and perhaps what a double-click does and a
  // `revision`, at whose change the zoom is undone. It is called again after each `redraw`.
  function add(id, describe, handlers = {}, name = id) {
    const element = document.getElementById(id);
    if (element) charts.push({ element, describe, handlers, name, isStale: true });
    drawStale();
  }

  // Before they are all added again, with new data.
  function clear() {
    charts.length = 0;
  }

  function redraw() {
    for (const chart of charts) chart.isStale = true;
    drawStale();
  }

  for (const event of ["scroll", "resize"]) addEventListener(event, drawStale, { passive: true });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  return { add, axis, clear, colour, plain, redraw };
})();
