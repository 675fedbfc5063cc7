// The leaderboard: sorting, the filters, and the trial that is chosen. The charts follow it.
"use strict";

const board = (() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  const { trials } = data;
  const body = document.querySelector("#board tbody");
  const headings = [...document.querySelectorAll("#board th")];
  const filter = document.getElementById("filter");
  const statuses = new Set();
  const ranges = new Map(); // From a config key to its label and the trials within it.
  let onlyNaN = false;
  // `chosen` is null while no trial is shown.
  const state = { data, shown: trials, chosen: null, onChange() {} };

  // The filter knows a column by its heading, and a config key also by its full name.
  const VALUE_COLUMN = 2;
  const columns = [...headings.map((heading, column) => [heading.textContent, column]), ["value", VALUE_COLUMN]];
  data.headings.forEach((label, number) => {
    const column = headings.length - data.headings.length + number;
    headings[column].title = headings[column].textContent;
    headings[column].textContent = label;
    columns.push([label, column]);
  });

  function element(tag, text, children = []) {
    const made = document.createElement(tag);
    made.append(text, ...children);
    return made;
  }

  const shownRows = () => [...body.rows].filter((row) => !row.hidden);

  function applyFilters() {
    const { tests, problems } = filtering.parse(filter.value, trials, columns);
    filter.setAttribute("aria-invalid", problems.length > 0);
    document.getElementById("problem").textContent = problems.length ? `Not applied: ${problems.join("; ")}.` : "";
    for (const range of ranges.values()) tests.push((trial) => range.trials.has(trial));
    if (statuses.size) tests.push((trial) => statuses.has(trial.status));
    if (onlyNaN) tests.push((trial) => trial.endedInNaN);
    for (const trial of trials) trial.row.hidden = !tests.every((test) => test(trial));
    state.shown = trials.filter((trial) => !trial.row.hidden);
    const [shown, all] = [state.shown, trials].map(({ length }) => length.toLocaleString("en"));
    document.getElementById("count").textContent = `${shown} of ${all} shown`;
    if (state.shown.includes(state.chosen)) state.onChange();
    else state.choose(state.shown[0] ?? null);
  }

  function clearFilters() {
    filter.value = "";
    for (const button of document.querySelectorAll("#controls [aria-pressed=true]")) button.click();
    applyFilters();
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
    if (trial.traceback) parts.push(element("h3", "Traceback"), element("pre", trial.traceback));
    return [element("strong", trial.name), ...parts];
  }

  function highlight(row) {
    row.setAttribute("aria-selected", "true");
    row.tabIndex = 0;
    const box = body.closest(".table"); // Not `scrollIntoView`, which would move the page too.
    const top = row.offsetTop - headings[0].offsetHeight;
    const bottom = row.offsetTop + row.offsetHeight - box.clientHeight;
    box.scrollTop = Math.min(top, Math.max(bottom, box.scrollTop));
  }

  state.choose = (trial) => {
    if (trial?.row.hidden) clearFilters();
    state.chosen?.row.removeAttribute("aria-selected");
    state.chosen?.row.removeAttribute("tabindex");
    state.chosen = trial;
    document.getElementById("trial").replaceChildren(...(trial ? describe(trial) : ["No trial matches the filters."]));
    if (trial) highlight(trial.row);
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
    const rows = shownRows();
    const next = step && rows[rows.indexOf(state.chosen.row) + step];
    if (!next) return;
    event.preventDefault();
    next.click();
    next.focus({ preventScroll: true });
  };
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    heading.onclick = () => sortBy(column);
    heading.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      sortBy(column);
    });
  });
  for (const button of document.querySelectorAll("#controls [data-status]")) {
    button.onclick = () => {
      const { status } = button.dataset;
      if (!statuses.delete(status)) statuses.add(status);
      button.setAttribute("aria-pressed", statuses.has(status));
      applyFilters();
    };
  }
  document.getElementById("nan")?.addEventListener("click", ({ currentTarget }) => {
    onlyNaN = !onlyNaN;
    currentTarget.setAttribute("aria-pressed", onlyNaN);
    applyFilters();
  });
  for (const button of document.querySelectorAll("[data-trial]")) {
    button.onclick = () => {
      const trial = trials.find(({ name }) => name === button.textContent);
      state.choose(trial);
      scrollTo(0, 0);
      trial.row.focus({ preventScroll: true });
    };
  }
  filter.oninput = applyFilters;
  // After Back or a reload, the browser fills in the controls again and sends no event for it.
  addEventListener("pageshow", () => setTimeout(applyFilters));
  headings[0].setAttribute("aria-sort", "ascending");
  applyFilters();
  return state;
})();
