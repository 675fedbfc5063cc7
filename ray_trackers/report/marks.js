// How trials look in any chart: shaded by rank, with the best and the chosen one on top.
"use strict";

function makeMarks(board, scales) {
  const { colour, plain } = plotting;
  const { trials } = board.data;
  const ranked = trials.filter((trial) => trial.rank).length;
  const best = ranked ? trials[0] : null;
  const { logSwitch } = scales;
  const isCrowded = trials.length > 200;
  const clicks = {
    plotly_click: ({ points: [{ customdata }] }) => trials[customdata] && board.choose(trials[customdata]),
  };

  // Zooming outlasts a click on a trial and new results, but not a change of the filters or the scale.
  const revision = () => `${logSwitch.checked} ${board.filters()}`;

  for (const trial of trials) {
    trial.hover = [`<b>${plain(trial.name)}</b>`, ...trial.lines.map(plain)].join("<br>");
    const share = trial.rank ? (trial.rank - 1) / ranked : 1;
    trial.shade = [0.1, 0.25, 0.5, 0.75].filter((limit) => share >= limit).length;
  }

  // A trace for each trial would make 1,000 trials slow, so those of one colour share one.
  function layers(among, trace) {
    const style = (name, weight, opacity = 1) => ({ colour: colour(name), weight, opacity });
    const shades = [4, 3, 2, 1, 0].map((shade) =>
      trace(among.filter((trial) => trial.shade === shade && trial !== best && trial !== board.chosen),
        style(`shade-${shade}`, 1, isCrowded ? 0.55 : 0.9)));
    const only = (trial) => among.filter((each) => each === trial);
    const chosen = board.chosen === best ? [] : only(board.chosen);
    return [...shades, trace(only(best), style("best", 2.4)), trace(chosen, style("chosen", 2.4))];
  }

  function lines(among, pointsOf, hovertemplate) {
    return layers(among, (group, { colour, weight, opacity }) => {
      const trace = { x: [], y: [], text: [], customdata: [] };
      for (const trial of group) {
        const [xs, ys] = pointsOf(trial);
        for (let i = 0; i <= xs.length; i++) { // One beyond the end, for a gap.
          trace.x.push(xs[i] ?? null);
          trace.y.push(ys[i] ?? null);
          trace.text.push(trial.hover);
          trace.customdata.push(trial.index);
        }
      }
      const line = { color: colour, width: weight * (isCrowded && weight === 1 ? 0.8 : 1.3) };
      return { ...trace, mode: "lines", line, opacity, hovertemplate: `${hovertemplate}<extra></extra>` };
    });
  }

  function symbolOf(trial) {
    if (trial.status === "failed") return "x";
    if (trial.endedInNaN) return "triangle-up";
    return trial.status === "stopped early" ? "circle-open" : "circle";
  }

  function dots(among, xOf, yOf) {
    const bad = colour("bad");
    return layers(among, (group, { colour: fill, weight, opacity }) => ({
      x: group.map(xOf),
      y: group.map(yOf),
      text: group.map((trial) => trial.hover),
      customdata: group.map((trial) => trial.index),
      mode: "markers",
      marker: {
        color: group.map((trial) => (weight === 1 && (trial.endedInNaN || trial.status === "failed") ? bad : fill)),
        size: weight > 1 ? 12 : isCrowded ? 5 : 8,
        opacity: Math.max(opacity, 0.75),
        symbol: group.map(symbolOf),
        line: { width: group.map((trial) => (symbolOf(trial) === "circle-open" ? 1.5 : 0)) },
      },
      hovertemplate: "%{text}<extra></extra>",
    }));
  }

  board.onChange = logSwitch.onchange = plotting.redraw;
  return { best, clicks, dots, lines, revision };
}
