"use strict";

// Lights up a line of the source and the PTX that it became, and scrolls each pane to it.
function select(section, line, from) {
  for (const pane of section.querySelectorAll(".listing .panel")) {
    const parts = [...pane.querySelectorAll("[data-line]")];
    const lit = parts.filter((part) => part.classList.toggle("lit", part.dataset.line === line));
    if (lit.length && !pane.contains(from)) pane.scrollTop = lit[0].offsetTop - pane.clientHeight / 4;
  }
}

function duration(nanoseconds) {
  const power = nanoseconds < 1e3 ? 0 : Math.min(3, Math.floor(Math.log10(nanoseconds) / 3));
  return `${+(nanoseconds / 1e3 ** power).toPrecision(6)} ${["ns", "µs", "ms", "s"][power]}`;
}

function showTimeline(root) {
  const { sites, tracks } = JSON.parse(root.querySelector("script").textContent);
  const canvas = root.querySelector("canvas"), tip = root.querySelector("output"), pen = canvas.getContext("2d");
  const [LEFT, ROW, AXIS] = [150, 13, 20];
  const causes = [...new Set(sites.map((site) => site.cause))];
  const whole = tracks.reduce((end, track) => Math.max(end, track.end), 1);
  let [from, span, height] = [0, whole, AXIS];
  tracks.forEach((track, index) => {
    track.first = track.block !== tracks[index - 1]?.block;
    track.top = height + (track.first ? 4 : 0);
    height = track.top + ROW + 1;
  });
  const width = () => Math.max(1, canvas.clientWidth - LEFT);
  const timeAt = (x) => from + ((x - LEFT) / width()) * span;

  // Many waits can fall in one column of pixels, which then shows the part that each cause takes.
  function drawTrack(track, colour) {
    const columns = Math.round(width() * devicePixelRatio);
    const position = (time) => Math.min(columns, Math.max(0, ((time - from) / span) * columns));
    const shares = causes.map(() => new Float32Array(columns));
    for (const [start, end, site] of track.waits) {
      const [a, b, row] = [position(start), position(end), shares[causes.indexOf(sites[site].cause)]];
      for (let x = Math.floor(a); x < b; x++) row[x] += Math.min(b, x + 1) - Math.max(a, x);
    }
    const fill = (a, b, down, part) => pen.fillRect(LEFT + a / devicePixelRatio, track.top + down * ROW, (b - a) / devicePixelRatio, part * ROW);
    pen.fillStyle = colour("rule");
    fill(position(track.start), position(track.end), 0.4, 0.2);
    pen.fillStyle = colour("work");
    fill(position(track.start), position(track.full_at ?? track.end), 0, 1);
    const taken = new Float32Array(columns);
    shares.forEach((row, cause) => {
      pen.fillStyle = colour(causes[cause]);
      row.forEach((part, x) => {
        if (part > 0) fill(x, x + 1, taken[x], part);
        taken[x] += part;
      });
    });
  }

  function draw() {
    const style = getComputedStyle(root), colour = (name) => style.getPropertyValue(`--${name}`);
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    const decade = 10 ** Math.floor(Math.log10(span / 5));
    const step = decade * [1, 2, 5, 10].find((factor) => span / (decade * factor) <= 10);
    for (let time = Math.ceil(from / step) * step; time <= from + span; time += step) {
      const x = Math.round(LEFT + ((time - from) / span) * width());
      pen.fillStyle = colour("rule");
      pen.fillRect(x, 4, 1, height);
      pen.fillStyle = colour("faint");
      pen.fillText(duration(time), x + 4, 14);
    }
    for (const track of tracks) {
      pen.fillStyle = colour("faint");
      if (track.first) pen.fillText(`block ${track.block}`, 0, track.top + 10, 66);
      pen.fillStyle = colour("ink");
      pen.fillText(track.role, 72, track.top + 10, LEFT - 78);
      drawTrack(track, colour);
    }
    root.dataset.span = Math.round(span);
  }

  function view(newFrom, newSpan) {
    [from, span] = [Math.max(0, Math.min(newFrom, whole - newSpan)), newSpan];
    draw();
  }

  function describe({ offsetX: x, offsetY: y }) {
    const [time, track] = [timeAt(x), tracks.find((track) => y >= track.top && y <= track.top + ROW)];
    if (!track || x < LEFT || time < track.start || time > track.end) return "";
    if (time > (track.full_at ?? track.end)) return "Not recorded: the track was full";
    const wait = track.waits.find(([start, end]) => start <= time && time <= end), site = wait && sites[wait[2]];
    return site ? `${track.role} waits ${site.what}: ${duration(wait[1] - wait[0])}\nline ${site.line}: ${site.text}` : `${track.role} works`;
  }

  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const [fixed, wanted] = [timeAt(event.offsetX), Math.min(whole, Math.max(200, span * Math.exp(event.deltaY / 250)))];
    view(fixed - ((fixed - from) * wanted) / span, wanted);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) view(from - (event.movementX / width()) * span, span);
    tip.textContent = event.buttons ? "" : describe(event);
    tip.style.left = `${Math.max(0, Math.min(event.offsetX + 12, canvas.clientWidth - tip.offsetWidth))}px`;
    tip.style.top = `${event.offsetY + 16}px`;
  });
  canvas.addEventListener("pointerleave", () => (tip.textContent = ""));
  canvas.addEventListener("dblclick", () => view(0, whole));
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  draw();
}

for (const section of document.querySelectorAll("section")) {
  section.addEventListener("click", ({ target }) => {
    const part = target.closest("[data-line]");
    if (!part) return;
    select(section, part.dataset.line, part);
    if (part.tagName === "A") section.querySelector(".listing").scrollIntoView({ behavior: "smooth", block: "nearest" });
  });
  // The page opens on the line that it has most to say of.
  const notable = section.querySelector(".advice a, .shares a");
  if (notable) select(section, notable.dataset.line, notable);
}
document.querySelectorAll(".timeline").forEach(showTimeline);
