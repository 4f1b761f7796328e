// The funnel, the two pictures and the list, which share one filter.

const PAGE = 20, LINK = "#pair=";
const ORDERS = {
  "worst first": () => 0,  // as they were written
  "by query": (a, b) => a.order[0] - b.order[0] || a.rank - b.rank,
  "most matches": (a, b) => matchedOf(b) - matchedOf(a),
};
let code = "", chosen = [], start = 0, opened = null;

async function openPair(pair) {
  opened = pair;
  const views = await drawViews(pair), dialog = inColourOf(pair, byId("pair")), index = chosen.indexOf(pair);
  if (opened !== pair) return;
  byId("fate").textContent = titleOf(pair);
  byId("views").replaceChildren(...views);
  byId("facts").replaceChildren(...describePair(pair, openPair));
  byId("earlier").disabled = index <= 0;
  byId("later").disabled = index < 0 || index === chosen.length - 1;
  history.replaceState(null, "", linkTo(pair));
  if (!dialog.open) dialog.showModal();
}

const linkTo = pair => LINK + encodeURIComponent(pair.id);

function openLinked() {
  const pair = location.hash.startsWith(LINK) && data.pairs.find(each => linkTo(each) === location.hash);
  if (pair) openPair(pair);
}

function openNeighbour(step) {
  const index = chosen.indexOf(opened);
  if (index >= 0 && chosen[index + step]) openPair(chosen[index + step]);
}

function card(pair) {
  const made = element("button", {className: "card", onclick: () => openPair(pair)},
    ...["query", "reference"].map((alt, side) => element("img", {alt, src: imageOf(pair, side)})),
    element("span", {},
      element("span", {}, element("strong", {}, titleOf(pair)), " ",
        pair.group === "false closure" ? element("b", {className: "wrong"}, "· a false closure")
          : quiet(pair.correct === null ? "" : `· a ${pair.correct} pair`)),
      element("span", {className: "reasoning"}, pair.reasoning.slice(0, 300)), quiet(endsOf(pair))));
  made.dataset.group = pair.group;
  return inColourOf(pair, made);
}

function showPage(first) {
  const end = Math.min((start = first) + PAGE, chosen.length);
  byId("pairs").replaceChildren(...chosen.slice(start, end).map(card));
  byId("position").textContent = chosen.length ? `${start + 1}–${end} of ${chosen.length}` : "none";
  byId("previous").disabled = start === 0;
  byId("next").disabled = end === chosen.length;
}

// Against the run's own strong pairs, as far fewer patches match at night than by day.
const counts = data.pairs.map(matchedOf).sort((a, b) => a - b), strong = counts[Math.floor(0.9 * counts.length)];
const isAccepted = pair => pair.outcome === "accept";
const strengthOf = pair => Math.max(strong ? Math.min(matchedOf(pair) / strong, 1) : 0.5, isAccepted(pair) ? 0.7 : 0);
// What is rare lies on top, so that one blocked closure shows in a line of forwarded ones.
const layerOf = pair => pair.group === "false closure" ? 2 : isAccepted(pair) ? 1 : 0;
const layered = [...data.pairs].sort((a, b) => layerOf(a) - layerOf(b) || fates[b.code].count - fates[a.code].count);
const evidencePlot = new Plot(byId("evidence"), ["query, in order", "reference, in order"], false, openPair);
const mapPlot = data.paths && new Plot(byId("map"), ["metres", "metres"], true, openPair);

function showPlots() {
  const isChosen = new Set(chosen), isFiltered = chosen.length < layered.length;
  const marks = layered.map(pair => ({pair, at: pair.order, faded: !isChosen.has(pair), strength: strengthOf(pair)}));
  evidencePlot.show(marks.sort((a, b) => b.faded - a.faded), [], [[0, 0], ...layered.map(pair => pair.order)]);
  if (!mapPlot) return;
  const path = data.paths[byId("path").value];
  const drawn = layered.filter(pair => pair.onMap && (isFiltered ? isChosen.has(pair) : isAccepted(pair) || pair.forwarded));
  mapPlot.show(drawn.map(pair => ({pair, at: path[pair.onMap[0]], to: path[pair.onMap[1]], strength: 1})), path, path);
}

function applyFilter() {
  const words = byId("search").value.toLowerCase(), group = byId("group").value;
  const mentions = pair => [pair.id, ...pair.names, pair.reasoning, pair.reason].join(" ").toLowerCase().includes(words);
  chosen = data.pairs.filter(pair => ["", pair.code].includes(code) && ["", pair.group].includes(group) && (!words || mentions(pair)));
  chosen.sort(ORDERS[byId("order").value]);
  for (const button of byId("funnel").children) button.setAttribute("aria-pressed", button.dataset.code === code);
  showPage(0);
  showPlots();
}

const options = names => [...new Set(names)].map(name => new Option(name));
byId("group").append(new Option("all", ""), ...options(data.pairs.map(pair => pair.group)));
byId("order").append(...options(Object.keys(ORDERS)));
byId("group").onchange = byId("order").onchange = byId("search").oninput = applyFilter;
if (mapPlot) {
  byId("path").append(...options(Object.keys(data.paths)));
  byId("path").onchange = () => { showPlots(); mapPlot.zoom(null); };
}
for (const button of byId("funnel").children) {
  button.onclick = () => { code = button.dataset.code === code ? "" : button.dataset.code; applyFilter(); };
}
for (const [id, step] of [["previous", -PAGE], ["next", PAGE]]) {
  byId(id).onclick = () => { showPage(start + step); byId("pairs").firstChild.scrollIntoView({block: "center"}); };
}
byId("earlier").onclick = () => openNeighbour(-1);
byId("later").onclick = () => openNeighbour(1);
byId("close").onclick = () => byId("pair").close();
byId("pair").onclose = () => history.replaceState(null, "", location.href.split("#")[0]);
onkeydown = event => {
  const step = {ArrowLeft: -1, ArrowRight: 1}[event.key];
  if (step && byId("pair").open && !event.altKey) openNeighbour(step);
};
onhashchange = openLinked;
applyFilter();
openLinked();
