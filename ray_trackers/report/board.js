// The leaderboard: sorting, the filters, and the trial that is chosen. The charts follow it.
"use strict";

const board = (() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  const { trials } = data;
  const body = document.querySelector("#board tbody");
  const headings = [...document.querySelectorAll("#board th")];
  const columns = headings.map((heading) => heading.textContent.toLowerCase());
  const filter = document.getElementById("filter");
  const statuses = new Set();
  const ranges = new Map(); // From a config key to its label and the trials within it.
  const state = { data, shown: trials, chosen: trials[0], onChange() {} };

  const VALUE_COLUMN = 2;
  const COMPARISONS = {
    "<=": (a, b) => a <= b,
    ">=": (a, b) => a >= b,
    "!=": (a, b) => a !== b,
    "<": (a, b) => a < b,
    ">": (a, b) => a > b,
    "=": (a, b) => a === b,
  };

  function element(tag, text, children = []) {
    const made = document.createElement(tag);
    made.append(text, ...children);
    return made;
  }

  // A term is a column and a comparison, as in `lr<0.01`, or else text to look for.
  function testFor(term) {
    for (const [column, label] of [...columns.entries(), [VALUE_COLUMN, "value"]]) {
      const name = label.replaceAll(" ", "");
      const sign = Object.keys(COMPARISONS).find((each) => term.startsWith(name + each));
      if (!sign) continue;
      const wanted = term.slice(name.length + sign.length);
      if (!wanted) return () => true; // Still being typed.
      return ({ cells, row }) => {
        const isNumber = typeof cells[column] === "number";
        // A value that is typed as it is shown counts as equal, although it is shown rounded.
        if (isNumber && row.cells[column].textContent === wanted) return /^[<>]?=/.test(sign);
        if (isNumber) return COMPARISONS[sign](cells[column], Number(wanted));
        const text = row.cells[column].textContent.toLowerCase().replaceAll(" ", "");
        return /^!?=/.test(sign) && COMPARISONS[sign](text, wanted);
      };
    }
    return (trial) => trial.words.includes(term);
  }

  function applyFilters() {
    const typed = filter.value.toLowerCase().replace(/\s*([<>!]?=|[<>])\s*/g, "$1");
    const tests = typed.split(/\s+/).filter(Boolean).map(testFor);
    for (const range of ranges.values()) tests.push((trial) => range.trials.has(trial));
    if (statuses.size) tests.push((trial) => statuses.has(trial.status));
    for (const trial of trials) trial.row.hidden = !tests.every((test) => test(trial));
    state.shown = trials.filter((trial) => !trial.row.hidden);
    const [shown, all] = [state.shown, trials].map(({ length }) => length.toLocaleString("en"));
    document.getElementById("count").textContent = `${shown} of ${all} shown`;
    state.onChange();
  }

  function sortBy(column) {
    const sign = headings[column].ariaSort === "ascending" ? -1 : 1;
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const { compare } = new Intl.Collator("en", { numeric: true });
    // Numbers, then text, then what is missing, whichever way it is sorted.
    const kind = (value) => (value === null ? 2 : typeof value === "number" ? 0 : 1);
    const ordered = [...trials].sort(({ cells: { [column]: a } }, { cells: { [column]: b } }) =>
      kind(a) - kind(b) || sign * (kind(a) ? compare(a, b) : a - b));
    body.append(...ordered.map((trial) => trial.row));
    body.closest(".table").scrollTop = 0;
  }

  function describe(trial) {
    const list = (pairs) =>
      element("dl", "", pairs.flatMap(([key, value]) => [element("dt", key), element("dd", value)]));
    const parts = Object.entries({ ...trial.details, "Same in all trials": data.constants })
      .filter(([, pairs]) => pairs.length)
      .flatMap(([title, pairs]) => [element("h3", title), list(pairs)]);
    document.getElementById("trial").replaceChildren(element("strong", trial.name), ...parts);
  }

  state.choose = (trial) => {
    state.chosen.row.removeAttribute("aria-selected");
    state.chosen.row.tabIndex = -1;
    state.chosen = trial;
    trial.row.setAttribute("aria-selected", "true");
    trial.row.tabIndex = 0;
    describe(trial);
    const box = body.closest(".table"); // Not `scrollIntoView`, which would move the page too.
    const top = trial.row.offsetTop - headings[0].offsetHeight;
    const bottom = trial.row.offsetTop + trial.row.offsetHeight - box.clientHeight;
    box.scrollTop = Math.min(top, Math.max(bottom, box.scrollTop));
    state.onChange();
  };

  // Keep only `within`, or with none given, stop filtering by `key`.
  state.restrict = (key, label, within) => {
    if (within) ranges.set(key, { label, trials: new Set(within) });
    else ranges.delete(key);
    const chips = [...ranges].map(([name, range]) => {
      const chip = element("button", `${range.label} ✕`);
      chip.setAttribute("aria-pressed", "true");
      chip.onclick = () => state.restrict(name);
      return chip;
    });
    document.getElementById("ranges").replaceChildren(...chips);
    applyFilters();
  };

  [...body.rows].forEach((row, index) => {
    const trial = Object.assign(trials[index], { row, index });
    const texts = [...row.cells].map((cell) => cell.textContent);
    const numbers = [...row.cells].map((cell) => cell.dataset.number);
    trial.cells = texts.map((text, column) => (numbers[column] ? Number(numbers[column]) : text || null));
    trial.words = [...texts, trial.error ?? ""].join("\n").toLowerCase();
    row.classList.toggle("best", trial.rank === 1);
    row.onclick = () => state.choose(trial);
  });
  body.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const rows = [...body.rows].filter((row) => !row.hidden);
    const next = step && rows[rows.indexOf(state.chosen.row) + step];
    if (!next) return;
    event.preventDefault();
    next.click();
    next.focus({ preventScroll: true });
  };
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    heading.onclick = () => sortBy(column);
    heading.onkeydown = (event) => event.key === "Enter" && sortBy(column);
  });
  for (const button of document.querySelectorAll("#controls [data-status]")) {
    button.onclick = () => {
      const { status } = button.dataset;
      if (!statuses.delete(status)) statuses.add(status);
      button.setAttribute("aria-pressed", statuses.has(status));
      applyFilters();
    };
  }
  filter.oninput = applyFilters;
  headings[0].setAttribute("aria-sort", "ascending");
  state.choose(trials[0]);
  applyFilters();
  return state;
})();
