// Line icons on a 24-unit grid.

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const RING = circle(12, 12, 9);

const PATHS = {
  check: "M4 12.5l5.5 5.5L20 6.5",
  cross: "M6 6l12 12M18 6L6 18",
  running: "M21 12a9 9 0 1 1-9-9",
  ring: RING,
  clock: `${RING}M12 7v5l3 2`,
  person: `${circle(12, 8, 4)}M4 21a8 7 0 0 1 16 0`,
  people: `${circle(9, 8, 3.5)}M2 20a7 6 0 0 1 14 0M16 4.5a3.5 3.5 0 0 1 0 7M19 15a6 6 0 0 1 3 5`,
  question: `${RING}M9.5 9.5a2.5 2.5 0 1 1 3.5 2.3c-.7.4-1 .9-1 1.7M12 17v.01`,
  alert: "M12 3L2 20h20zM12 10v4M12 17v.01",
  skip: "M5 5l9 7-9 7zM19 5v14",
  ban: `${RING}M5.7 5.7l12.6 12.6`,
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  bolt: "M13 2L4 14h7l-1 8 9-12h-7z",
  spark: "M11 4l2 6 6 2-6 2-2 6-2-6-6-2 6-2zM19 3v4M17 5h4",
  robot: "M5 8h14v11H5zM12 8V4M9 13v1M15 13v1M2 12v3M22 12v3",
  cloud: "M7 19a5 5 0 0 1-.5-10 6 6 0 0 1 11.5 1.5 4.3 4.3 0 0 1-.5 8.5z",
  bell: "M5 17h14l-1.5-3v-4a5.5 5.5 0 0 0-11 0v4zM10 21h4",
  columns: "M5 4v16M12 4v16M19 4v16",
  layers: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  diamond: "M12 2l10 10-10 10L2 12z",
  repeat: "M20 12a8 8 0 1 1-2.5-5.8L20 8.5M20 3.5v5h-5",
  undo: "M9 14L4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3",
  shield: "M12 3l8 3v6c0 4.5-3.5 7.5-8 9-4.5-1.5-8-4.5-8-9V6z",
  flag: "M5 21V4h13l-2.5 4.5L18 13H5",
  flow: "M3 3h8v7H3zM13 14h8v7h-8zM7 10v7.5h6",
  fork: `${circle(6, 5, 2)}${circle(18, 5, 2)}${circle(6, 19, 2)}M6 7v10M18 7c0 6-12 2-12 9`,
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  list: "M9 6h12M9 12h12M9 18h12M4 6v.01M4 12v.01M4 18v.01",
  play: "M7 4l13 8-13 8z",
  pause: "M8 5v14M16 5v14",
  coins: `${circle(9, 9, 6)}M18.5 9.6a6 6 0 1 1-8.9 8.9M9 7v4`,
  plus: "M12 5v14M5 12h14",
  pencil: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  download: "M12 3v12M7 10l5 5 5-5M4 20h16",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  leave: "M10 4H4v16h6M10 12h11M17 8l4 4-4 4",
  left: "M15 5l-7 7 7 7",
  right: "M9 5l7 7-7 7",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", name === "running" ? "icon running" : "icon");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
