// When each trial ran, and whose checkpoints it went on from.
"use strict";

function addHistory(board, marks) {
  const { axis, colour, plain } = plotting;
  const { best, clicks, revision } = marks;
  const { trials, exploits } = board.data;

  function timeline() {
    const timed = trials.filter((trial) => trial.started !== null).sort((a, b) => a.started - b.started);
    const freeAt = []; // Trials that did not overlap share a lane, so the height shows how many ran at once.
    const lanes = new Map(timed.map((trial) => {
      const free = freeAt.findIndex((time) => time <= trial.started);
      const lane = free < 0 ? freeAt.length : free;
      freeAt[lane] = trial.ended;
      return [trial, lane];
    }));
    document.getElementById("timeline").style.height = `${Math.min(4 + 1.7 * freeAt.length, 24)}rem`;
    const span = Math.max(...freeAt);
    const [size, unit] = span > 7200 ? [3600, "hours"] : span > 300 ? [60, "minutes"] : [1, "seconds"];
    const fills = { finished: "shade-1", "stopped early": "shade-3", running: "good", failed: "bad" };
    const fillOf = (trial) => (trial === best ? "best" : trial === board.chosen ? "chosen" : fills[trial.status] ?? "faint");
    const known = Object.fromEntries([...new Set(timed.map(fillOf))].map((name) => [name, colour(name)]));
    const shown = board.shown.filter((trial) => lanes.has(trial));
    return {
      traces: [{
        type: "bar",
        orientation: "h",
        base: shown.map((trial) => trial.started / size),
        x: shown.map((trial) => Math.max(trial.ended - trial.started, span / 600) / size),
        y: shown.map((trial) => lanes.get(trial)),
        width: 0.72,
        marker: { color: shown.map((trial) => known[fillOf(trial)]), line: { color: colour("card"), width: 0.5 } },
        hovertext: shown.map((trial) => trial.hover),
        customdata: shown.map((trial) => trial.index),
        hovertemplate: "%{hovertext}<extra></extra>",
      }],
      layout: {
        barmode: "overlay",
        xaxis: axis(`${unit} since the first trial began`, { rangemode: "tozero" }),
        yaxis: { visible: false, range: [freeAt.length - 0.5, -0.5] },
      },
      revision: `${revision()} ${unit}`,
    };
  }

  function lineage() {
    const members = [...new Set(exploits.flatMap(({ source, target }) => [source, target]))]
      .map((index) => trials[index]).sort((a, b) => a.name.localeCompare(b.name));
    const laneOf = (trial) => members.indexOf(trial);
    const last = Math.max(...members.map((trial) => trial.iterations), ...exploits.map((step) => step.iteration));
    const slant = last / 80; // So that exploits of one iteration do not hide each other.
    const path = (parts, name, width) => ({
      x: parts.flatMap((part) => [...part.map(([x]) => x), null]),
      y: parts.flatMap((part) => [...part.map(([, trial]) => laneOf(trial)), null]),
      mode: "lines",
      line: { color: colour(name), width },
      hoverinfo: "skip",
    });
    const link = ({ iteration, source, target }) => [[iteration, trials[source]], [iteration + slant, trials[target]]];
    let descendant = board.chosen;
    const descent = members.includes(descendant) ? [[descendant.iterations ?? last, descendant]] : [];
    for (const step of [...exploits].reverse()) {
      if (trials[step.target] !== descendant) continue;
      descent.push(...link(step).reverse());
      descendant = trials[step.source];
    }
    if (descent.length) descent.push([0, descendant]);
    return {
      traces: [
        path(members.map((trial) => [[0, trial], [trial.iterations ?? last, trial]]), "shade-4", 3),
        path(exploits.map(link), "shade-2", 1),
        path([descent], board.chosen === best ? "best" : "chosen", 3),
        {
          x: exploits.map((step) => step.iteration + slant),
          y: exploits.map((step) => laneOf(trials[step.target])),
          text: exploits.map((step) => step.lines.map(plain).join("<br>")),
          customdata: exploits.map((step) => step.target),
          mode: "markers",
          marker: { color: colour("shade-1"), size: 8 },
          hovertemplate: "%{text}<extra></extra>",
        },
      ],
      layout: {
        xaxis: axis("training_iteration"),
        yaxis: axis("", {
          tickvals: members.map(laneOf),
          ticktext: members.map((trial) => `${plain(trial.label)} `),
          showticklabels: members.length <= 24,
          autorange: "reversed",
          showgrid: false,
        }),
      },
    };
  }

  plotting.add("timeline", timeline, clicks);
  plotting.add("lineage", lineage, clicks);
}
