// The metric over time and against each hyperparameter, and the importances.
"use strict";

function addCharts(board, scales, marks) {
  const { axis, colour, plain } = plotting;
  const { best, clicks, dots, lines, revision } = marks;
  const { trials, parameters, metric, mode } = board.data;

  // `range` is in decades.
  function logAxis([low, high]) {
    if (high - low > 2.5) return { type: "log", dtick: Math.ceil((high - low) / 6) };
    return { type: "log", dtick: high - low > 0.7 ? "D2" : undefined, tickformat: ".4~g" };
  }

  function curves() {
    const isLog = scales.logSwitch.checked;
    const lone = board.shown.filter((trial) => trial.steps.length === 1);
    const valuesOf = (among) => among.map((trial) => trial.values);
    const needed = board.shown.filter((trial) => trial === best || trial === board.chosen);
    const { range, annotations } = outliers.clip(valuesOf(board.shown), valuesOf(needed), mode === "min" ? 1 : -1, isLog);
    const decades = valuesOf(board.shown).flat().filter((value) => value > 0).map(Math.log10);
    const extent = [Math.min, Math.max].map((end) => decades.reduce((a, b) => end(a, b), decades[0]));
    const scale = { ...(isLog ? logAxis(range ?? extent) : { type: "linear" }), range, autorange: !range };
    return {
      traces: [
        ...lines(board.shown, (trial) => [trial.steps, trial.values], "%{text}<br><b>%{y:.5~g}</b> at %{x}"),
        ...dots(lone, (trial) => trial.steps[0], (trial) => trial.values[0]),
      ],
      layout: { xaxis: axis(board.data.axis), yaxis: axis(metric, scale), annotations },
      revision: revision(),
      doubleClick: "autosize",
    };
  }

  // Where each trial reported once, there are no curves, but the search itself has a course.
  function search() {
    const order = [...trials].sort((a, b) => a.started - b.started || a.name.localeCompare(b.name));
    const places = new Map(order.map((trial, place) => [trial, place + 1]));
    const y = scales.ofMetric(trials);
    let leader = null;
    const soFar = order.map((trial) => {
      if (trial.rank && (!leader || trial.rank < leader.rank)) leader = trial;
      return leader && y.placeOf(leader.value);
    });
    const line = { color: colour("best"), width: 1.5, shape: "hv" };
    return {
      traces: [
        { x: [...places.values()], y: soFar, mode: "lines", line, hoverinfo: "skip" },
        ...dots(board.shown, (trial) => places.get(trial), (trial) => y.placeOf(trial.value)),
      ],
      layout: {
        xaxis: axis("trials, in the order that they began"),
        yaxis: scales.axis(y, metric),
        shapes: scales.dividers(y, "y"),
      },
      revision: revision(),
    };
  }

  function importances() {
    const shares = parameters.filter((parameter) => parameter.share !== null);
    const places = shares.map((_, place) => place);
    return {
      traces: [{
        type: "bar",
        orientation: "h",
        x: shares.map((parameter) => parameter.share),
        y: places,
        width: 0.6,
        marker: { color: colour("shade-1") },
        texttemplate: "%{x:.0%}",
        textposition: "outside",
        cliponaxis: false,
        hovertext: shares.map((parameter) => plain(parameter.key)),
        hovertemplate: "%{hovertext}: %{x:.1%}<extra></extra>",
      }],
      layout: {
        xaxis: { visible: false, fixedrange: true, range: [0, shares[0].share * 1.25] },
        yaxis: axis("", {
          tickvals: places,
          ticktext: shares.map((parameter) => `${plain(parameter.label)} `),
          tickfont: { size: 12, color: colour("ink") },
          range: [Math.max(shares.length, 5) - 0.5, -0.5],
          showgrid: false,
          showline: false,
          fixedrange: true,
        }),
      },
    };
  }

  function against(x) {
    const y = scales.ofMetric(board.shown);
    // Spread out the trials of one choice, by the same amount each time.
    const jitter = (trial) => ((trial.index * 0.618 + 0.5) % 1 - 0.5) * 0.4 * x.roomAt(x.valueOf(trial));
    return {
      traces: dots(board.shown, (trial) => x.placeOf(x.valueOf(trial)) + jitter(trial), (trial) => y.placeOf(trial.value)),
      layout: {
        xaxis: scales.axis(x),
        yaxis: scales.axis(y),
        shapes: [...scales.dividers(x, "x"), ...scales.dividers(y, "y")],
      },
      revision: revision(),
    };
  }

  plotting.add("curves", curves, clicks);
  plotting.add("search", search, clicks);
  plotting.add("importances", importances);
  for (const [column, scale] of scales.ofParameters.entries()) {
    plotting.add(`against-${column}`, () => against(scale), clicks, `against ${scale.key}`);
  }
}
