// Filtering, sorting and paging, always over all the rows of a list and not only those in view.
"use strict";

// A live update draws with these until the new rows arrive, so that the list does not flicker.
const lastRowsByName = new Map();
const listsSetUp = new WeakSet();

class List {
  constructor(element, place) {
    this.element = element;
    this.name = element.dataset.name;
    this.heads = [...element.querySelector("thead tr").cells];
    this.input = element.querySelector("input[type=search]");
    const menus = [...element.querySelectorAll(".facet")].map((menu) => menu.dataset.name);
    const facets = element.querySelector("table.plain") ? [] : ["verdict", ...menus];
    this.choices = new Choices(this.name, this.input ? facets : [], Number(element.dataset.part));
    this.choices.takeOlderAddress(place, this.heads.map((head) => head.dataset.name));
    // On a slow connection the reader can type before this script has come.
    const typed = this.input?.value;
    if (this.input) this.input.value = typed || this.choices.text;
    else this.choices.text = "";
    this.listen();
    if (element.dataset.rows) this.rows = new Rows(JSON.parse(element.dataset.rows));
    // Menus cannot be filled without the rows. Otherwise they wait until somebody needs them.
    if (typed) this.choose(() => (this.choices.text = typed));
    else if (this.rows || menus.length || this.choices.changeRows) this.show();
  }

  listen() {
    const { element, choices } = this;
    element.querySelector(".filters")?.addEventListener("focusin", () => this.load());
    element.addEventListener("input", ({ target }) => {
      const menu = target.closest(".facet");
      if (target === this.input) this.choose(() => (choices.text = target.value));
      else if (target.type !== "checkbox") this.show();
      else this.choose(() => choices.toggle(menu.dataset.name, target.value));
    });
    element.addEventListener("click", (event) => {
      const control = event.target.closest("button, .pager a[href]");
      if (control?.matches(".chip")) this.choose(() => choices.toggle("verdict", control.value));
      else if (control?.matches("th *")) this.choose(() => this.sortBy(control.closest("th")));
      else if (control?.matches(".chosen *")) this.choose(() => this.clearFilters());
      else if (control && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
        event.preventDefault();
        this.turn(control.dataset.step);
      }
    });
  }

  choose(change) {
    this.choices.page = 1;
    change();
    history.replaceState(history.state, "", this.choices.address());
    this.show();
  }

  sortBy({ dataset: { name } }) {
    const order = ["", name, `-${name}`];
    this.choices.sort = order[(Math.max(0, order.indexOf(this.choices.sort)) + 1) % order.length];
  }

  clearFilters() {
    this.choices.clearFilters();
    this.input.value = "";
    this.input.focus();
  }

  async turn(step) {
    await this.show();
    if (!this.rows) return;
    const page = this.pagesByStep[step];
    this.choose(() => (this.choices.page = page));
    this.element.querySelector(".scroll").scrollTop = 0;
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }

  load() {
    if (this.rows) return null;
    this.loading ??= loadRows(this.element.dataset.source).then(
      (rows) => lastRowsByName.set(this.name, (this.rows = rows)),
      () => (this.loading = null),
    );
    return this.loading;
  }

  async show() {
    if (!this.rows) {
      this.element.ariaBusy = true;
      this.element.classList.toggle("waiting", this.choices.changeRows);
      if (lastRowsByName.has(this.name)) this.draw(lastRowsByName.get(this.name));
      await this.load();
      this.element.querySelector(".unloaded").hidden = Boolean(this.rows);
    }
    if (this.rows) this.draw(this.rows);
    this.element.ariaBusy = false;
  }

  draw(rows) {
    const { element, choices } = this;
    const { id, href } = element.contains(document.activeElement) ? document.activeElement : {};
    const names = this.heads.map((head) => head.dataset.name);
    const isDescending = choices.sort.startsWith("-") && !names.includes(choices.sort);
    const sortedBy = isDescending ? choices.sort.slice(1) : choices.sort;
    const matching = rows.having(choices.text);
    let found = rows.within(matching, choices.facets);
    if (sortedBy) found = rows.sorted(found, sortedBy, isDescending ? -1 : 1);

    const size = Number(element.dataset.partSize);
    const last = Math.max(1, Math.ceil(found.length / size));
    const page = Math.min(choices.page, last);
    const shown = found.slice((page - 1) * size, page * size);
    element.querySelector("tbody").replaceChildren(...shown.map((row) => rows.draw(row, names)));
    element.querySelector(".nothing").hidden = found.length > 0;
    element.classList.remove("waiting");
    for (const head of this.heads) {
      const direction = isDescending ? "descending" : "ascending";
      head.ariaSort = sortedBy && head.dataset.name === sortedBy ? direction : null;
    }
    drawFacets(element, rows, choices, matching);
    const first = (page - 1) * size + 1;
    const counts = { first, last: first + shown.length - 1, count: found.length, total: rows.count };
    this.drawPager(page, last, counts);
    const links = [...element.querySelectorAll("tbody a")];
    const focused = id ? document.getElementById(id) : links.find((link) => link.href === href);
    focused?.focus({ preventScroll: true });
  }

  drawPager(page, last, counts) {
    const pager = this.element.querySelector(".pager");
    const shown = pager.querySelector(".shown");
    const words = this.choices.filters ? shown.dataset.some : shown.dataset.all;
    const text = words.replace(/{(\w+)}/g, (_whole, name) => withCount(counts[name]));
    shown.textContent = counts.count ? text : "";
    pager.hidden = !counts.count || (last === 1 && !this.choices.filters);
    this.pagesByStep = { first: 1, previous: page - 1, next: page + 1, last };
    for (const link of pager.querySelectorAll("a")) {
      const target = this.pagesByStep[link.dataset.step];
      link.hidden = last === 1;
      // It stays in the order of Tab, or the focus would be lost on the last page.
      link.tabIndex = 0;
      if (target >= 1 && target <= last && target !== page) link.href = this.choices.address(target);
      else link.removeAttribute("href");
    }
  }
}

// Headings stick to the window while a table fits its card. One that does not scrolls inside it.
const tableWatcher = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    const scroll = target.closest(".list").querySelector(".scroll");
    const fits = scroll.firstElementChild.offsetWidth <= scroll.offsetWidth;
    requestAnimationFrame(() => scroll.classList.toggle("fits", fits));
  }
});

function stepThroughRows(step) {
  const rows = [...document.querySelectorAll("tbody tr:has(a)")].filter((row) => row.offsetParent);
  rows[rows.indexOf(document.activeElement.closest("tr")) + step]?.querySelector("a").focus();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" && !event.isComposing && event.target.matches(".filters > input")) {
      event.preventDefault();
      event.target.closest(".list")?.querySelector("tbody a")?.focus();
    }
  } else if (event.key === "/") {
    const near = event.target.closest(".list")?.querySelector("input[type=search]");
    const all = [...document.querySelectorAll("input[type=search]")];
    const input = near ?? all.find((each) => each.offsetParent);
    if (input) event.preventDefault();
    input?.focus();
  } else if (event.key === "j" || event.key === "k") {
    stepThroughRows(event.key === "j" ? 1 : -1);
  }
});

addEventListener("drawn", () => {
  tableWatcher.disconnect();
  document.querySelectorAll(".list[data-name]").forEach((element, at) => {
    const scroll = element.querySelector(".scroll");
    scroll.classList.toggle("fits", scroll.firstElementChild.offsetWidth <= scroll.offsetWidth);
    for (const each of [scroll, scroll.firstElementChild]) tableWatcher.observe(each);
    if (listsSetUp.has(element) || !(element.dataset.rows || element.dataset.source)) return;
    listsSetUp.add(element);
    new List(element, at + 1);
  });
});
