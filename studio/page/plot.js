// Hooks for the uPlot of plot.py. Its host's data-marks holds the lanes' names, the spans and a spectrogram.
window.studioPlot = {
  ready(plot) {
    const host = plot.root.parentElement;
    const tell = (name, detail) => host.dispatchEvent(new CustomEvent(name, { detail }));
    const timeAt = (event) => plot.posToVal(event.clientX - plot.over.getBoundingClientRect().left, "x");
    plot.watcher = new MutationObserver(() => plot.redraw(false));
    plot.watcher.observe(host, { attributeFilter: ["data-marks"] });
    if (!plot.cursor.show) return;

    let turned = null; // The wheel's turns are added up, and told sixty times a second.
    plot.over.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (!turned) {
        turned = { zoom: 0, pan: 0 };
        setTimeout(() => { tell("turned", turned); turned = null; }, 16);
      }
      turned.at = timeAt(event);
      if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        turned.pan += (event.deltaX || event.deltaY) / plot.over.clientWidth;
      } else {
        turned.zoom += event.deltaY / 300;
      }
    }, { passive: false });
    plot.over.addEventListener("click", (event) => tell("pointed", timeAt(event)));
  },

  setSelect(plot) {
    const { left, width } = plot.select;
    if (!width) return;
    const detail = [plot.posToVal(left, "x"), plot.posToVal(left + width, "x")];
    plot.root.parentElement.dispatchEvent(new CustomEvent("dragged", { detail }));
    plot.setSelect({ width: 0, height: 0 }, false);
  },

  drawClear(plot) {
    const isDense = plot.data[0].length > 1000; // A canvas draws a line of one pixel many times faster.
    for (const series of plot.series) series.width = isDense ? 1 / devicePixelRatio : 1.25;
  },

  destroy(plot) {
    plot.watcher?.disconnect();
  },

  draw(plot) {
    const host = plot.root.parentElement;
    const { lanes, spans, picture, height: lanesHigh } = JSON.parse(host.dataset.marks);
    const { ctx, bbox } = plot;
    const unit = devicePixelRatio, ink = getComputedStyle(host).color;
    const x = (t) => Math.max(bbox.left, Math.min(bbox.left + bbox.width, plot.valToPos(t, "x", true)));
    const y = (lane) => bbox.top + (bbox.height * lane) / lanesHigh;
    const write = (text, left, top, size, colour) => {
      ctx.font = `${size * unit}px Roboto, sans-serif`;
      ctx.fillStyle = colour;
      ctx.fillText(text, left, top, left < bbox.left ? bbox.left - 8 * unit : undefined);
    };
    ctx.save();
    ctx.textAlign = "left";
    ctx.textBaseline = "middle";
    if (picture) {
      const levels = atob(picture.levels), image = new ImageData(picture.columns, levels.length / picture.columns);
      for (let at = 0; at < levels.length; at++) {
        const level = levels.charCodeAt(at) / 255;
        image.data.set([20 + 330 * level ** 1.5, 15 + 230 * level ** 3, 50 + 260 * level * (1 - level), 255], 4 * at);
      }
      const canvas = new OffscreenCanvas(image.width, image.height);
      canvas.getContext("2d").putImageData(image, 0, 0);
      ctx.drawImage(canvas, x(picture.start), y(lanes.length), x(picture.end) - x(picture.start), y(lanesHigh) - y(lanes.length));
      write(picture.top, 0, y(lanes.length) + 8 * unit, 11, ink);
      write("0 Hz", 0, y(lanesHigh) - 8 * unit, 11, ink);
    }
    lanes.forEach(([name, range], lane) => {
      const hasRoom = y(1) - y(0) > 32 * unit;
      write(name, 0, y(lane + 0.5) - (hasRoom ? 7 * unit : 0), 13, ink);
      if (hasRoom) write(range, 0, y(lane + 0.5) + 8 * unit, 11, "#888");
    });
    let written = -Infinity;
    for (const [start, end, text, colour, isChosen] of spans) {
      const left = x(start), width = Math.max(unit, x(end) - left);
      ctx.fillStyle = colour + (isChosen ? "1e" : "10");
      ctx.fillRect(left, bbox.top, width, bbox.height);
      ctx.fillStyle = ctx.strokeStyle = colour;
      ctx.fillRect(left, bbox.top - 4 * unit, width, 4 * unit);
      ctx.lineWidth = 2 * unit;
      if (isChosen) ctx.strokeRect(left, bbox.top, width, bbox.height);
      if (text && left >= written) {
        write(text, left, bbox.top - 13 * unit, 12, ink);
        written = left + ctx.measureText(text).width + 6 * unit;
      }
    }
    ctx.restore();
  },
};
