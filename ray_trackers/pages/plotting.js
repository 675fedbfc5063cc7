// Draws Plotly charts in the page's colours, one at a time, so that the page keeps responding.
"use strict";

const plotting = (() => {
  const SLOW_MILLISECONDS = 100;
  const charts = [];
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
        const stale = charts.filter((chart) => chart.isStale && (!chart.isSlow || isInView(chart)));
        if (!stale.length) break;
        await draw(stale.find(isInView) ?? stale[0]);
      }
      document.body.dataset.charts = "drawn";
    } finally {
      isDrawing = false;
    }
  }

  async function draw(chart) {
    const start = performance.now();
    chart.isStale = false;
    const { traces, layout, doubleClick = "reset+autosize" } = chart.describe();
    const options = { displayModeBar: false, responsive: true, showTips: false, doubleClick };
    await Plotly.react(chart.element, traces, { ...frame(), ...layout }, options);
    for (const [event, handler] of Object.entries(chart.handlers)) chart.element.on(event, handler);
    chart.handlers = {};
    chart.isSlow = performance.now() - start > SLOW_MILLISECONDS;
  }

  // `describe` returns the traces, the layout, and perhaps what a double-click does. It is called
  // again after each `redraw`.
  function add(id, describe, handlers = {}) {
    const element = document.getElementById(id);
    if (element) charts.push({ element, describe, handlers, isStale: true });
    drawStale();
  }

  function redraw() {
    for (const chart of charts) chart.isStale = true;
    drawStale();
  }

  for (const event of ["scroll", "resize"]) addEventListener(event, drawStale, { passive: true });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  return { add, axis, colour, plain, redraw };
})();
