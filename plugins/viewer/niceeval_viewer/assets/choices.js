// What the reader chose in one list. It lives in the address, so a link or a reload keeps it.
"use strict";

// The list that a page is about has `?q=dates&verdict=failed&tag=sql&sort=-time&page=2`.
// Any other puts its name first, as in `?evals.q=dates`.
class Choices {
  constructor(listName, facetNames, pageOfThisPath) {
    this.prefix = listName ? `${listName}.` : "";
    this.pageOfThisPath = pageOfThisPath;
    const given = new URLSearchParams(location.search);
    this.text = given.get(`${this.prefix}q`) ?? "";
    this.sort = given.get(`${this.prefix}sort`) ?? "";
    this.page = Math.max(1, parseInt(given.get(`${this.prefix}page`)) || pageOfThisPath);
    this.facets = new Map(facetNames.map((name) => [name, given.getAll(this.prefix + name)]));
  }

  get filters() {
    return Boolean(this.text.trim()) || [...this.facets.values()].some((values) => values.length);
  }

  // Whether they ask for other rows than those that the page came with.
  get changeRows() {
    return this.filters || Boolean(this.sort) || this.page !== this.pageOfThisPath;
  }

  toggle(name, value) {
    const values = this.facets.get(name);
    const others = values.filter((each) => each !== value);
    this.facets.set(name, others.length < values.length ? others : [...values, value]);
  }

  clearFilters() {
    this.text = "";
    for (const name of this.facets.keys()) this.facets.set(name, []);
  }

  address(page = this.page) {
    const address = new URL(location);
    const single = { q: this.text, sort: this.sort, page: page === this.pageOfThisPath ? "" : page };
    const all = Object.entries(single).map(([key, value]) => [key, value ? [value] : []]);
    for (const [key, values] of [...all, ...this.facets]) {
      address.searchParams.delete(this.prefix + key);
      for (const value of values) address.searchParams.append(this.prefix + key, value);
    }
    return address;
  }

  // Earlier releases named a list and its columns by their places, and such links still work.
  takeOlderAddress(place, columnNames) {
    const address = new URL(location);
    const [text, state, sort] = ["text", "state", "sort"].map((key) => {
      const value = address.searchParams.get(`list${place}-${key}`);
      address.searchParams.delete(`list${place}-${key}`);
      return value;
    });
    if (!(text || state || sort)) return;
    if (text) this.text = text;
    if (state && this.facets.has("verdict")) this.facets.set("verdict", [state]);
    const column = columnNames[Math.abs(sort) - 1];
    if (column) this.sort = sort < 0 ? `-${column}` : column;
    history.replaceState(null, "", address);
    history.replaceState(null, "", this.address());
  }
}
