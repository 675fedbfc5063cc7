// The metric over time and against each hyperparameter, and the importances.
"use strict";

(() => {
  const { axis, colour, plain } = plotting;
  const { clicks, dots, lines, logTicks, revision, rounded, short, valueAxis } = marks;
  const { trials, parameters, metric } = board.data;

  const valued = () => board.shown.filter((trial) => trial.value !== null);

  function curves() {
    const lone = board.shown.filter((trial) => trial.steps.length === 1);
    const extremes = board.shown.flatMap(({ values }) => {
      const drawn = values.filter((value) => value > 0);
      return drawn.length ? [Math.min(...drawn), Math.max(...drawn)] : [];
    });
    return {
      traces: [
        ...lines(board.shown, (trial) => [trial.steps, trial.values], "%{text}<br><b>%{y:.5~g}</b> at %{x}"),
        ...dots(lone, (trial) => trial.steps[0]),
      ],
      layout: { xaxis: axis(board.data.axis), yaxis: valueAxis(metric, extremes), uirevision: revision() },
    };
  }

  // Where each trial reported once, there are no curves, but the search itself has a course.
  function search() {
    const order = [...trials].sort((a, b) => a.started - b.started || a.name.localeCompare(b.name));
    const places = new Map(order.map((trial, place) => [trial, place + 1]));
    let leader = null;
    const soFar = order.map((trial) => {
      if (trial.rank && (!leader || trial.rank < leader.rank)) leader = trial;
      return leader?.value ?? null;
    });
    const line = { color: colour("best"), width: 1.5, shape: "hv" };
    return {
      traces: [
        { x: [...places.values()], y: soFar, mode: "lines", line, hoverinfo: "skip" },
        ...dots(valued(), (trial) => places.get(trial)),
      ],
      layout: {
        xaxis: axis("trials, in the order that they began"),
        yaxis: valueAxis(metric, valued().map((trial) => trial.value)),
      },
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
          ticktext: shares.map((parameter) => `${plain(short(parameter.key, 20))} `),
          tickfont: { size: 12, color: colour("ink") },
          range: [Math.max(shares.length, 5) - 0.5, -0.5],
          showgrid: false,
          showline: false,
          fixedrange: true,
        }),
      },
    };
  }

  function against(parameter, column) {
    const { choices, isLog, levels } = parameter;
    const among = valued().filter((trial) => trial.levels[column] !== null);
    // Spread out the trials of one choice, by the same amount each time.
    const spread = (trial) => (choices ? ((trial.index * 0.618 + 0.5) % 1 - 0.5) * 0.4 : 0);
    const scale = isLog ? logTicks(among.map((trial) => trial.levels[column])) : {};
    const ticks = choices
      ? { tickvals: choices.map((_, i) => i), ticktext: choices.map((c) => plain(short(c, 14))), range: [-0.6, choices.length - 0.4] }
      : levels && { tickvals: levels, ticktext: levels.map(rounded) };
    return {
      traces: dots(among, (trial) => trial.levels[column] + spread(trial)),
      layout: {
        xaxis: axis("", { ...scale, ...ticks }),
        yaxis: valueAxis("", among.map((trial) => trial.value)),
        uirevision: revision(),
      },
    };
  }

  plotting.add("curves", curves, clicks);
  plotting.add("search", search, clicks);
  plotting.add("importances", importances);
  parameters.forEach((each, column) => plotting.add(`against-${column}`, () => against(each, column), clicks));
})();
