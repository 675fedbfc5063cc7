// The report's charts. Each shows the trials that the board shows, and a click chooses one.
"use strict";

(() => {
  const { axis, colour, plain } = plotting;
  const { trials, parameters, metric, handovers } = board.data;
  const ranked = trials.filter((trial) => trial.rank).length;
  const best = ranked ? trials[0] : null;
  const logSwitch = document.getElementById("log");
  const isCrowded = trials.length > 200;
  const clicks = {
    plotly_click: ({ points: [{ customdata }] }) => trials[customdata] && board.choose(trials[customdata]),
  };

  const short = (text, most = 22) => (text.length > most ? `…${text.slice(1 - most)}` : text);
  const rounded = (value) => {
    const size = Math.abs(value);
    if (size && (size < 1e-3 || size >= 1e6)) return value.toExponential(1).replace(".0e", "e");
    return String(size >= 100 ? Math.round(value) : Number(value.toPrecision(4)));
  };
  const logTicks = (values) => {
    const positive = values.filter((value) => value > 0);
    const decades = Math.log10(Math.max(...positive) / Math.min(...positive));
    if (decades > 2.5) return { type: "log", dtick: Math.ceil(decades / 6) };
    return { type: "log", dtick: decades > 0.7 ? "D2" : undefined, tickformat: ".4~g" };
  };
  const valueAxis = (title, values) => axis(title, logSwitch.checked ? logTicks(values) : { type: "linear" });
  // Zooming outlasts a click on a trial, but not a change in what is drawn.
  const revision = () => `${logSwitch.checked} ${board.shown.length}`;

  for (const trial of trials) {
    trial.hover = [`<b>${plain(trial.name)}</b>`, ...trial.lines.map(plain)].join("<br>");
    const share = trial.rank ? (trial.rank - 1) / ranked : 1;
    trial.shade = [0.1, 0.25, 0.5, 0.75].filter((limit) => share >= limit).length;
  }

  // A trace for each trial would make 1,000 trials slow, so those of one colour share one.
  function layers(among, trace) {
    const style = (name, weight, opacity = 1) => ({ colour: colour(name), weight, opacity });
    const shades = [4, 3, 2, 1, 0].map((shade) =>
      trace(among.filter((trial) => trial.shade === shade && trial !== best),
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

  function dots(among, xOf, yOf = (trial) => trial.value) {
    return layers(among, (group, { colour: fill, weight, opacity }) => ({
      x: group.map(xOf),
      y: group.map(yOf),
      text: group.map((trial) => trial.hover),
      customdata: group.map((trial) => trial.index),
      mode: "markers",
      marker: {
        color: fill,
        size: weight > 1 ? 12 : isCrowded ? 5 : 8,
        opacity: Math.max(opacity, 0.75),
        symbol: group.map((trial) => (trial.status === "stopped early" ? "circle-open" : trial.status === "failed" ? "x" : "circle")),
        line: { width: group.map((trial) => (trial.status === "stopped early" ? 1.5 : 0)) },
      },
      hovertemplate: "%{text}<extra></extra>",
    }));
  }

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

  // Round values between `low` and `high`, which on a log axis are logarithms.
  function roundTicks(low, high, isLog) {
    if (isLog && high - low < 0.7) return roundTicks(10 ** low, 10 ** high, false);
    if (isLog && high - low < 2.5) {
      const ticks = [0, 1, 2, 3].flatMap((more) => [1, 2, 5].map((digit) => digit * 10 ** (Math.floor(low) + more)));
      return ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
    }
    if (low === high) return [isLog ? 10 ** low : low];
    const rough = Math.max((high - low) / 6, isLog ? 1 : 0);
    const power = 10 ** Math.floor(Math.log10(rough));
    const gap = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= rough);
    const first = Math.ceil(low / gap);
    const ticks = Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
    return isLog ? ticks.map((tick) => 10 ** tick) : ticks;
  }

  // Each axis of the parallel coordinates, with a trial's height on it from 0 to 1.
  function parallelAxes() {
    const value = { key: metric, isLog: logSwitch.checked };
    return [...parameters, value].map(({ key, choices, isLog, levels }, column) => {
      const valueOf = (trial) => (column < parameters.length ? trial.levels[column] : trial.value);
      const to = isLog ? Math.log10 : Number;
      const placed = trials.map(valueOf).filter((each) => each !== null).map(to).filter(Number.isFinite);
      const [low, high] = [Math.min(...placed), Math.max(...placed)];
      const height = (each) => (high > low ? (to(each) - low) / (high - low) : 0.5);
      const textOf = (each) => (choices ? short(choices[each], 16) : rounded(each));
      const ticks = choices?.map((_, place) => place) ?? levels ?? (placed.length ? roundTicks(low, high, isLog) : []);
      const heightOf = (trial) => {
        const each = valueOf(trial);
        return each === null || !Number.isFinite(to(each)) ? null : height(each);
      };
      return { key, valueOf, heightOf, textOf, ticks: ticks.map((tick) => [height(tick), textOf(tick)]) };
    });
  }

  // Plotly's own parallel coordinates need WebGL, and have no hovering.
  function parallel() {
    const axes = parallelAxes();
    const columns = axes.map((_, column) => column);
    const rule = { color: colour("faint"), width: 1 };
    const label = (x, [y, text]) =>
      ({ x, y, text: plain(text), showarrow: false, xanchor: "left", xshift: 2, bgcolor: colour("card"), opacity: 0.9 });
    return {
      traces: [
        ...lines(board.shown, (trial) => [columns, axes.map((each) => each.heightOf(trial))], "%{text}"),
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
          ticktext: axes.map(({ key }) => plain(short(key))),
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
    const { key, heightOf, valueOf, textOf } = axes[column];
    const within = trials.filter((trial) => {
      const height = heightOf(trial);
      return height !== null && height >= Math.min(...y) && height <= Math.max(...y);
    });
    if (!within.length) return board.restrict(key);
    const ends = [Math.min, Math.max].map((end) => textOf(end(...within.map(valueOf))));
    board.restrict(key, `${key}: ${[...new Set(ends)].join(" to ")}`, within);
  }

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
        uirevision: revision(),
      },
    };
  }

  function lineage() {
    const members = [...new Set(handovers.flatMap(({ source, target }) => [source, target]))]
      .map((index) => trials[index]).sort((a, b) => a.name.localeCompare(b.name));
    const laneOf = (trial) => members.indexOf(trial);
    const last = Math.max(...members.map((trial) => trial.iterations), ...handovers.map((step) => step.iteration));
    const slant = last / 80; // So that handovers of one iteration do not hide each other.
    const path = (parts, name, width) => ({
      x: parts.flatMap((part) => [...part.map(([x]) => x), null]),
      y: parts.flatMap((part) => [...part.map(([, trial]) => laneOf(trial)), null]),
      mode: "lines",
      line: { color: colour(name), width },
      hoverinfo: "skip",
    });
    const link = ({ iteration, source, target }) => [[iteration, trials[source]], [iteration + slant, trials[target]]];
    let heir = board.chosen;
    const descent = members.includes(heir) ? [[heir.iterations ?? last, heir]] : [];
    for (const step of [...handovers].reverse()) {
      if (trials[step.target] !== heir) continue;
      descent.push(...link(step).reverse());
      heir = trials[step.source];
    }
    if (descent.length) descent.push([0, heir]);
    return {
      traces: [
        path(members.map((trial) => [[0, trial], [trial.iterations ?? last, trial]]), "shade-4", 3),
        path(handovers.map(link), "shade-2", 1),
        path([descent], board.chosen === best ? "best" : "chosen", 3),
        {
          x: handovers.map((step) => step.iteration + slant),
          y: handovers.map((step) => laneOf(trials[step.target])),
          text: handovers.map((step) => step.lines.map(plain).join("<br>")),
          customdata: handovers.map((step) => step.target),
          mode: "markers",
          marker: { color: colour("shade-1"), size: 8 },
          hovertemplate: "%{text}<extra></extra>",
        },
      ],
      layout: {
        xaxis: axis("training_iteration"),
        yaxis: axis("", {
          tickvals: members.map(laneOf),
          ticktext: members.map((trial) => `${plain(short(trial.name))} `),
          showticklabels: members.length <= 24,
          autorange: "reversed",
          showgrid: false,
        }),
      },
    };
  }

  plotting.add("curves", curves, clicks);
  plotting.add("search", search, clicks);
  plotting.add("importances", importances);
  plotting.add("parallel", parallel, { ...clicks, plotly_selected: keepDragged });
  parameters.forEach((each, column) => plotting.add(`against-${column}`, () => against(each, column), clicks));
  plotting.add("timeline", timeline, clicks);
  plotting.add("lineage", lineage, clicks);
  board.onChange = logSwitch.onchange = plotting.redraw;
})();
