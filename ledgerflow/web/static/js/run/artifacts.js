// The files that a run's nodes have stored.

import { get } from "../api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { empty, table } from "../lib/widgets.js";
import { paged } from "../forms/value.js";

export async function artifactList(view) {
  const { artifacts } = await get(`${view.path}/artifacts`);
  const columns = [
    ["File", ({ name, digest, path }) => h("a", { href: `/api/artifacts/${digest}`, download: name, "data-key": `${path} ${name}` }, name)],
    ["Stored by", ({ path }) => h("button.link", { type: "button", "data-key": path, onclick: () => view.select(path) }, path.replace(/@(\d+)$/, ", round $1"))],
    ["Size", ({ size }) => plural(size, "byte"), "number muted"],
  ];
  const draw = () => (artifacts.length ? paged(artifacts, (some) => table(columns, some)) : empty("download", "No artifacts", "Files that nodes store with ctx.artifacts appear here."));
  return [artifacts.length, draw];
}
