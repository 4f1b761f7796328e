// One pair, opened: both images with their matches, and why it met its fate.

const VIEW_HEIGHT = 480, VIEW_GAP = 10;
const ANSWERS = {
  accept: "Accepted", reject: "Rejected", skipped: "Not asked", error: "Error", timeout: "Timed out", dropped: "Dropped",
};

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

async function widthOf(source) {
  const image = element("img", {src: source});
  return image.decode().then(() => VIEW_HEIGHT * image.naturalWidth / image.naturalHeight, () => VIEW_HEIGHT * 4 / 3);
}

async function drawViews(pair) {
  const {rows, columns} = data.grid, {hues, mostLines} = data.drawing;
  const widths = await Promise.all([0, 1].map(side => widthOf(imageOf(pair, side)))), lefts = [0, widths[0] + VIEW_GAP];
  const pointOf = (side, patch, within) => [
    lefts[side] + (patch % columns + within) * widths[side] / columns,
    (Math.floor(patch / columns) + within) * VIEW_HEIGHT / rows,
  ];
  const drawing = shape("svg", {viewBox: `0 0 ${lefts[1] + widths[1]} ${VIEW_HEIGHT}`});
  for (const side of [0, 1]) {
    drawing.append(shape("image", {href: imageOf(pair, side), x: lefts[side], width: widths[side], height: VIEW_HEIGHT}));
    for (const patch of pair.evidence?.ignored?.[side] ?? []) {
      const [[left, top], [right, bottom]] = [0, 1].map(within => pointOf(side, patch, within));
      drawing.append(shape("g", {class: "ignored"}, shape("rect", {x: left, y: top, width: right - left, height: bottom - top}),
        shape("line", {x1: left, y1: bottom, x2: right, y2: top})));
    }
  }
  const [inQuery, inReference] = pair.evidence?.matches ?? [[], []], stride = Math.ceil(inQuery.length / mostLines);
  inQuery.forEach((patch, index) => {
    const ends = [pointOf(0, patch, 0.5), pointOf(1, inReference[index], 0.5)], [[x1, y1], [x2, y2]] = ends;
    const colour = `hsl(${hues[patch]} 100% 50%)`;
    drawing.append(shape("g", {class: index % stride ? "match" : "match sample", fill: colour},
      shape("line", {x1, y1, x2, y2, stroke: colour}), ...ends.map(([cx, cy]) => shape("circle", {cx, cy, r: 4.5}))));
  });
  drawing.onclick = () => byId("views").classList.toggle("plain");
  const names = ["Query", "Reference"].map((role, side) => element("p", {}, `${role}: ${pair.names[side]}`));
  return [drawing, element("div", {className: "names quiet"}, ...names)];
}

const quiet = text => element("span", {className: "quiet"}, text);

function titleOf(pair) {
  const title = fates[pair.code].title;
  return pair.forwarded ? title : `Blocked: ${title[0].toLowerCase()}${title.slice(1)}`;
}

function gateInWords(pair) {
  const hold = pair.held && pair.held !== pair.reason ? ` At first it was held: ${pair.held}.` : "";
  return [fates[pair.code].meaning, element("br"), quiet(`In the gate's words (${pair.code}): ${pair.reason || "nothing"}.${hold}`)];
}

function judgeInWords(pair) {
  const confidence = pair.confidence === null ? "" : `, with a belief of ${percent(pair.confidence)} in one place`;
  return [`${ANSWERS[pair.outcome]}${confidence}. `, element("span", {className: "reasoning"}, pair.reasoning)];
}

function evidenceInWords({evidence}) {
  if (!evidence) return ["None was measured."];
  const {belief, matched, chance, elsewhere, keyframes} = evidence;
  return [
    `${matched} of ${PATCHES} patches match`,
    chance === null ? ", with no other places to compare. " : `, against ${Math.round(chance)} for similar places. `,
    keyframes > 1 ? `${keyframes} keyframes in a row led here. ` : "",
    `From this alone, a cautious belief in one place is ${percent(belief)}`,
    elsewhere >= 0.01 ? `, and that the query shows another place of the map, ${percent(elsewhere)}. ` : ". ",
    data.sure === null ? "" : `The gate calls a pair sure from ${+(100 * data.sure).toPrecision(10)}%.`,
  ];
}

function truthInWords(pair) {
  if (pair.correct === null) return ["It leaves this pair unjudged."];
  if (pair.group === "far apart, right pose") return ["Beyond its limits for one place, but the closure's pose is right."];
  return [element("b", {className: pair.group === "false closure" ? "wrong" : ""}, `It counts this pair as ${pair.correct}.`)];
}

function drawingInWords({evidence}) {
  if (!evidence?.matches) return ["No matches were recorded for this pair."];
  const grey = evidence.ignored.flat().length ? " The hatched grey was ignored: it is masked, or it stayed put as the robot moved." : "";
  return [quiet(`A match is a dot of one colour in each image. Point at one for its line, or click to hide them all.${grey}`)];
}

function describePair(pair, onOpen) {
  const rivals = data.pairs.filter(other => other !== pair && other.order[0] === pair.order[0]);
  const links = rivals.sort((a, b) => a.rank - b.rank).slice(0, 10).map(other => inColourOf(other, element(
    "button", {className: "swatch", onclick: () => onOpen(other)},
    `${shortName(other, 1)}: ${fates[other.code].title}` + (other.evidence ? `, ${matchedOf(other)} patches` : ""))));
  const facts = {
    "Gate": gateInWords(pair), "Judge": judgeInWords(pair), "Evidence": evidenceInWords(pair),
    "Ground truth": data.hasTruth ? truthInWords(pair) : [], "The query's others": links, "Picture": drawingInWords(pair),
    "Candidate": [quiet(`${pair.id}, of rank ${pair.rank}`)],
  };
  return Object.entries(facts).filter(([, parts]) => parts.length)
    .flatMap(([name, parts]) => [element("dt", {}, name), element("dd", {}, ...parts)]);
}
