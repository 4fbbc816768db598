// Draws what figures.py describes. All time charts share one range, and zoom together.
(() => {
  const plan = JSON.parse(document.getElementById("timeline").dataset.figures);
  const [bars, lines, status, zoom] = ["bars", "lines", "metrics-status", "zoom"].map((id) =>
    document.getElementById(id),
  );
  const narrow = matchMedia("(max-width: 720px)");
  const MARKS = {
    "out of memory": { symbol: "diamond", glyph: "◆", colour: "bad" },
    "worker crashed": { symbol: "triangle-up", glyph: "▲", colour: "warning" },
    "node lost": { symbol: "x", glyph: "✖", colour: "bad" },
    "node shut down": { symbol: "circle", glyph: "●", colour: "quiet" },
  };
  const STATES = { succeeded: "good", failed: "bad", "cut off": "warning", stopped: "quiet" };
  let range = plan.range;
  let metrics = { charts: [], shares: [] };
  let request = new AbortController();

  const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  const series = (n) => colour("series").split(",").at(n % 10).trim();
  const nodeColour = (id) => series(plan.nodes.findIndex((node) => node.id === id));
  const nodeLabel = (id) => plan.nodes.find((node) => node.id === id).label;
  // Plotly reads tags in its texts, and these come from the store.
  const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
  // Plotly shows a time without a zone as it is, which keeps the axes in UTC.
  const utc = (ms) => new Date(ms).toISOString().slice(0, 23).replace("T", " ");
  const toMs = (text) => Date.parse(`${text.replace(" ", "T")}Z`);
  const element = (tag, parent, properties) =>
    parent.appendChild(Object.assign(document.createElement(tag), properties));

  function draw(parent, { title, legend, traces, height, layout, description, onTime = true }) {
    const figure = element("figure", parent);
    const caption = element("figcaption", figure);
    if (title) element("b", caption, { textContent: title });
    for (const [glyph, color, text] of legend) {
      const entry = element("span", caption);
      element("i", entry, { textContent: glyph }).style.color = color;
      entry.append(text);
    }
    const plot = element("div", figure, { role: "img", ariaLabel: description });
    plot.style.height = `${height}px`;
    const axis = { gridcolor: colour("rule"), zeroline: false };
    const time = { type: "date", range: range.map(utc), hoverformat: "%Y-%m-%d %H:%M:%S" };
    Object.assign(time, { tickangle: 0, nticks: narrow.matches ? 3 : 10 });
    Plotly.newPlot(
      plot,
      traces,
      {
        margin: { l: narrow.matches ? 98 : 170, r: 16, t: 8, b: 36 },
        font: { family: "system-ui, sans-serif", size: 11, color: colour("quiet") },
        paper_bgcolor: "transparent",
        plot_bgcolor: "transparent",
        hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") }, namelength: 60 },
        showlegend: false,
        // On a touch screen, a drag has to scroll the page.
        dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
        ...layout,
        xaxis: { ...axis, ...(onTime ? time : { fixedrange: true }), ...layout.xaxis },
        yaxis: { ...axis, fixedrange: true, ...layout.yaxis },
      },
      { displayModeBar: false, responsive: true, doubleClick: false, showTips: false },
    );
    plot.on("plotly_relayout", (change) => {
      const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
      if (ends[0]) setTimeout(() => show(ends.map(toMs)));
    });
    return plot;
  }

  function clear(parent) {
    parent.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
    parent.replaceChildren();
  }

  const visibleMarks = () => plan.marks.filter(({ time }) => range[0] <= time && time <= range[1]);
  const markLegend = () =>
    [...new Set(visibleMarks().map((mark) => mark.kind))].map((kind) => {
      return [MARKS[kind].glyph, colour(MARKS[kind].colour), kind];
    });
  const markTrace = (y, marks = visibleMarks()) => ({
    mode: "markers",
    cliponaxis: false,
    x: marks.map((mark) => utc(mark.time)),
    y: marks.map(y),
    text: marks.map((mark) => plain(`${mark.kind}: ${mark.what}, node ${mark.node.slice(0, 8)}`)),
    hovertemplate: "%{text}<br>%{x}<extra></extra>",
    marker: {
      size: 11,
      symbol: marks.map((mark) => MARKS[mark.kind].symbol),
      color: marks.map((mark) => colour(MARKS[mark.kind].colour)),
      line: { color: colour("card"), width: 1 },
    },
  });

  function drawBars() {
    clear(bars);
    const stateColour = (state) => colour(STATES[state] ?? "link");
    const fill = (bar) => (bar.node ? nodeColour(bar.node) : stateColour(bar.state));
    const states = new Set(plan.bars.filter((bar) => !bar.node).map((bar) => bar.state));
    const rows = plan.bars.map((_, row) => row);
    const span = (bar) => `${utc(bar.start).slice(0, 19)} to ${utc(bar.end).slice(0, 19)}`;
    const plot = draw(bars, {
      legend: [...[...states].map((state) => ["■", stateColour(state), state]), ...markLegend()],
      description: "Jobs and nodes over time. The tables below have the same facts.",
      height: 48 + 20 * rows.length,
      traces: [
        {
          type: "bar",
          orientation: "h",
          y: rows,
          base: plan.bars.map((bar) => utc(bar.start)),
          // A job of a second must still be visible in a week.
          x: plan.bars.map((bar) => Math.max(bar.end - bar.start, (range[1] - range[0]) / 300)),
          width: plan.bars.map((bar) => (bar.node ? 0.3 : 0.65)),
          marker: { color: plan.bars.map(fill) },
          hoverinfo: "text",
          hovertext: plan.bars.map(
            (bar) => `${plain(cut(`${bar.label}: ${bar.state}`, 110))}<br>${span(bar)}`,
          ),
        },
        markTrace((mark) => plan.bars.findIndex((bar) => bar.node === mark.node)),
      ],
      layout: {
        yaxis: {
          range: [rows.length - 0.4, -0.6],
          showgrid: false,
          tickvals: rows,
          ticktext: plan.bars.map((bar) => `${plain(cut(bar.label, narrow.matches ? 13 : 24))} `),
        },
      },
    });
    plot.on("plotly_click", ({ points: [point] }) => {
      const href = point.curveNumber === 0 && plan.bars[point.pointIndex].href;
      if (href) location.href = href;
    });
  }

  function scaleOf(unit, peak) {
    if (unit !== "bytes") return [1, { percent: "%", "per second": "/s" }[unit] ?? ""];
    const power = Math.min(4, Math.floor(Math.log2(Math.max(1, peak)) / 10));
    return [1024 ** power, ` ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`];
  }

  function drawLines({ title, unit, lines: found, limits = [] }) {
    const peakOf = (some) => Math.max(...some.flatMap((line) => line.values));
    const highest = peakOf([...found, ...limits]);
    const [divisor, suffix] = scaleOf(unit, highest);
    const top = unit === "percent" ? Math.max(100, highest) : highest / divisor || 1;
    const name = (line) => (line.node ? nodeLabel(line.node) : line.name);
    const ink = (line, n) => (line.node ? nodeColour(line.node) : series(n));
    const trace = (dash) => (line, n) => ({
      mode: line.times.length < 4 && !dash ? "lines+markers" : "lines",
      name: plain(name(line)) + (dash ? ", total" : ""),
      x: line.times.map(utc),
      y: line.values.map((value) => value / divisor),
      line: { color: ink(line, n), width: dash ? 1 : 1.8, dash },
      hovertemplate: `%{y:,.4~r}${suffix} at %{x|%H:%M:%S}`,
    });
    const marks = found[0].node ? visibleMarks() : [];
    const peak = (peakOf(found) / divisor).toPrecision(3);
    draw(lines, {
      title,
      legend: [
        ...found.map((line, n) => ["━", ink(line, n), cut(name(line), 90)]),
        ...(limits.length ? [["┄", colour("quiet"), "the node's total"]] : []),
      ],
      description: `${title} over time. Its peak is ${Number(peak)}${suffix}.`,
      height: 170,
      traces: [...found.map(trace()), ...limits.map(trace("dot")), markTrace(() => top * 1.1, marks)],
      layout: {
        yaxis: { range: [-top / 50, top * 1.16], ticksuffix: `${suffix} `, nticks: 5 },
        shapes: marks.map((mark) => ({
          type: "line",
          layer: "below",
          x0: utc(mark.time),
          x1: utc(mark.time),
          y0: 0,
          y1: top * 1.1,
          opacity: 0.5,
          line: { color: colour(MARKS[mark.kind].colour), width: 1, dash: "dot" },
        })),
      },
    });
  }

  function drawShares({ title, steps }) {
    const parts = [...new Set(steps.map((step) => step.component))];
    const rows = steps.map((_, row) => row);
    draw(lines, {
      title,
      onTime: false,
      legend: parts.map((part, n) => ["■", series(n), part]),
      description: steps.map((step) => `${step.name} ${step.percent.toFixed(1)}%`).join(", "),
      height: 48 + 20 * steps.length,
      traces: [
        {
          type: "bar",
          orientation: "h",
          y: rows,
          x: steps.map((step) => step.percent),
          marker: { color: steps.map((step) => series(parts.indexOf(step.component))) },
          hovertemplate: "%{x:.1f}%<extra></extra>",
        },
      ],
      layout: {
        xaxis: { range: [0, 100], ticksuffix: "%" },
        yaxis: {
          range: [rows.length - 0.4, -0.6],
          automargin: true,
          tickvals: rows,
          ticktext: steps.map((step) => `${plain(cut(step.name, narrow.matches ? 24 : 60))} `),
        },
      },
    });
  }

  function drawMetrics() {
    // Keeping the height while redrawing keeps the page from jumping.
    lines.style.minHeight = `${lines.offsetHeight}px`;
    clear(lines);
    metrics.charts.forEach(drawLines);
    metrics.shares.filter((run) => run.steps.length).forEach(drawShares);
    lines.style.minHeight = "";
  }

  // The server thins a line to 200 points, so each range is fetched anew.
  async function show(wanted) {
    if (!(wanted[0] > 0 && wanted[1] - wanted[0] > 100 && wanted[1] < 4e12)) return;
    range = wanted.map(Math.round);
    drawBars();
    request.abort();
    request = new AbortController();
    // With a little more than is shown, the lines reach the edges.
    const query = new URLSearchParams({ start_ms: range[0] - 60000, end_ms: range[1] + 60000 });
    plan.nodes.forEach((node) => query.append("node", node.id));
    let note = "";
    try {
      const answer = await fetch(`api/replay/charts?${query}`, { signal: request.signal });
      const body = await answer.json();
      if (!answer.ok) throw new Error(body.msg);
      const inRange = ({ times }) => times[0] <= range[1] && times.at(-1) >= range[0];
      body.charts.forEach((chart) => (chart.lines = chart.lines.filter(inRange)));
      metrics = { ...body, charts: body.charts.filter((chart) => chart.lines.length) };
      drawMetrics();
      if (!metrics.charts.length) note = "No metrics are stored for these nodes at this time.";
    } catch (error) {
      if (error.name === "AbortError") return;
      note = `The metrics could not be read: ${error.message}`;
    }
    Object.assign(status, { textContent: note, hidden: !note });
  }

  // The first read of a large session's metrics takes a while.
  async function showProgress() {
    const answer = await fetch("api/replay/status?wait=0");
    const percent = (await answer.json()).metrics_loading_percent;
    if (percent && status.textContent.startsWith("Reading")) status.textContent = `Reading the metrics: ${percent}%`;
  }
  const polling = setInterval(showProgress, 1500);

  zoom.hidden = false;
  zoom.addEventListener("click", ({ target }) => {
    if (target.tagName !== "BUTTON") return;
    const { shift, scale } = target.dataset;
    const length = range[1] - range[0];
    const middle = range[0] + length * (0.5 + Number(shift ?? 0));
    const half = (length * Number(scale ?? 1)) / 2;
    show(shift || scale ? [middle - half, middle + half] : plan.range);
  });
  for (const medium of [narrow, matchMedia("(prefers-color-scheme: dark)")]) {
    medium.addEventListener("change", () => [drawBars, drawMetrics].forEach((each) => each()));
  }
  show(range).then(() => {
    clearInterval(polling);
    // The charts have pushed the sections below them down, so a link's target is found again.
    document.getElementById(location.hash.slice(1))?.scrollIntoView();
  });
})();
