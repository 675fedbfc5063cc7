// Parallel coordinates, on which a dragged box filters the trials.
"use strict";

(() => {
  const { axis, colour, plain } = plotting;
  const { clicks, lines, logSwitch, rounded, short } = marks;
  const { trials, parameters, metric } = board.data;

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

  plotting.add("parallel", parallel, { ...clicks, plotly_selected: keepDragged });
})();
