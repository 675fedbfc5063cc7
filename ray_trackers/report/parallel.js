// Parallel coordinates, on which a dragged box filters the trials.
"use strict";

function addParallel(board, scales, marks) {
  const { axis, colour, plain } = plotting;
  const { clicks, lines } = marks;
  const { trials } = board.data;

  const parallelAxes = () => [...scales.ofParameters, scales.ofMetric(trials)];
  const heightOf = (scale, trial) => scale.placeOf(scale.valueOf(trial));

  // Plotly's own parallel coordinates need WebGL, and have no hovering.
  function parallel() {
    const axes = parallelAxes();
    const columns = axes.map((_, column) => column);
    const rule = { color: colour("faint"), width: 1 };
    const label = (x, { place: y, label: text }) =>
      ({ x, y, text: plain(text), showarrow: false, xanchor: "left", xshift: 2, bgcolor: colour("card"), opacity: 0.9 });
    return {
      traces: [
        ...lines(board.shown, (trial) => [columns, axes.map((each) => heightOf(each, trial))], "%{text}"),
        // Plotly lets one drag a box only where there are markers.
        { x: [0], y: [0], mode: "markers", opacity: 0, hoverinfo: "skip" },
      ],
      layout: {
        dragmode: "select",
        selectdirection: "d",
        selections: [],
        xaxis: axis("", {
          side: "top",
          tickvals: columns,
          ticktext: axes.map((each) => plain(each.label)),
          tickfont: { size: 12, color: colour("ink") },
          range: [-0.04 * axes.length, axes.length * 1.05 - 1],
          showgrid: false,
          showline: false,
        }),
        yaxis: { visible: false, range: [-0.05, 1.05] },
        shapes: columns.map((x) => ({ type: "line", x0: x, x1: x, y0: 0, y1: 1, line: rule })),
        annotations: axes.flatMap(({ ticks }, x) => ticks.map((tick) => label(x, tick))),
      },
    };
  }

  function keepDragged(event) {
    if (!event?.range) return;
    const { x: [left, right], y } = event.range;
    const axes = parallelAxes();
    const column = Math.min(Math.max(Math.round((left + right) / 2), 0), axes.length - 1);
    const scale = axes[column];
    const within = trials
      .filter((trial) => heightOf(scale, trial) >= Math.min(...y) && heightOf(scale, trial) <= Math.max(...y))
      .sort((a, b) => heightOf(scale, a) - heightOf(scale, b));
    if (!within.length) return board.restrict(scale.key);
    const ends = [within[0], within.at(-1)].map(scale.valueOf)
      .map((value) => (typeof value === "number" ? scales.rounded(value) : value));
    // By values, so that it also holds for trials that are yet to come.
    const values = within.map(scale.valueOf);
    const numbers = values.filter((value) => typeof value === "number");
    const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
    const keeps = (value) => (typeof value === "number" ? low <= value && value <= high : values.includes(value));
    board.restrict(scale.key, `${scale.label}: ${[...new Set(ends)].join(" to ")}`, keeps);
  }

  plotting.add("parallel", parallel, { ...clicks, plotly_selected: keepDragged });
}
