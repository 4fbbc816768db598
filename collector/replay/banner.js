// A bar below Ray's UI that says which session this is, how it ended and what was skipped.
(() => {
  const COLOURS = { killed: "#8c1d18", incomplete: "#7a4b00" };
  const bar = document.createElement("div");
  bar.id = "replay-banner";
  bar.style.cssText =
    "position:fixed;left:0;right:0;bottom:0;z-index:1250;display:flex;gap:16px;" +
    "padding:6px 16px;font:13px Roboto,sans-serif;color:#fff;background:#263238";
  const text = bar.appendChild(document.createElement("span"));
  text.style.flex = "1";
  for (const [label, href] of [["Details", "about"], ["All sessions", "../../../"]]) {
    const link = bar.appendChild(document.createElement("a"));
    Object.assign(link, { textContent: label, href });
    link.style.color = "inherit";
  }
  document.body.append(bar);
  document.body.style.paddingBottom = "32px";

  const refresh = async () => {
    let delay = 4000;
    try {
      const answer = await fetch("api/replay/status?wait=0");
      const status = await answer.json();
      if (answer.ok) {
        const loading = status.loading_percent !== null;
        const news = loading ? `Reading events: ${status.loading_percent}%` : status.message;
        text.textContent = `Replay of ${status.namespace}/${status.cluster}. ${news}`;
        bar.style.background = COLOURS[status.ending] || "#263238";
        delay = loading ? 500 : delay;
      } else {
        text.textContent = status.msg;
      }
    } catch {
      text.textContent = "The replay server does not answer.";
    }
    setTimeout(refresh, delay);
  };
  refresh();
})();
