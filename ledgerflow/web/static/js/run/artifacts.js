// The files that a run's nodes have stored.

import { get } from "../api.js";
import { h } from "../lib/dom.js";
import { empty, table } from "../lib/widgets.js";
import { fileLink, paged } from "../forms/value.js";
import { t } from "../words/node.js";

export async function artifactList(view) {
  const { artifacts } = await get(`${view.path}/artifacts`);
  const columns = [
    [t("File"), (file) => fileLink(file, { "data-key": `${file.path} ${file.name}` })],
    [t("Stored by"), ({ path }) => h("button.link", { type: "button", "data-key": path, onclick: () => view.select(path) }, path.replace(/(.*)@(\d+)$/, (_, name, round) => t("{name}, round {round}", { name, round })))],
    [t("Size"), ({ size }) => t("{n} byte|{n} bytes", { n: size }), "number muted"],
  ];
  const draw = () => (artifacts.length ? paged(artifacts, (some) => table(columns, some)) : empty("download", t("No artifacts"), t("Files that nodes store with ctx.artifacts appear here.")));
  return [artifacts.length, draw];
}
