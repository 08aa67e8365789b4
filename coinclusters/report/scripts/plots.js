// Draw the figures, redraw them when the state changes, and resize them for printing.
{
  // On a touch screen a swipe must scroll the page, so dragging a plot is disabled.
  const isTouchScreen = matchMedia("(pointer: coarse), (max-width: 600px)").matches;
  const TYPING_DEBOUNCE_MS = 150;
  const getFigure = (plot) => figures[plot.dataset.figure];
  const isPrinting = () => document.documentElement.classList.contains("printing");
  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

  const plots = [...document.querySelectorAll("[data-figure]")];
  const maps = ["details", "map"].map((id) => getElement(id).querySelector("[data-figure]"));
  const scatterPlots = plots.filter((plot) => getFigure(plot).points);
  const plots3d = scatterPlots.filter((plot) => getFigure(plot).layout.scene);
  const scatterPlots2d = scatterPlots.filter((plot) => !plots3d.includes(plot));
  // For each plot that has been drawn, the function that builds its figure.
  const builders = new Map();
  const pendingPlots = new Set();

  function createBuilder(plot) {
    const figure = getFigure(plot);
    if (!figure.points) return () => figure;
    return createScatterBuilder(figure, { isMap: maps.includes(plot), canUseWebGL: hasWebGL() && !isPrinting() });
  }

  /** Move the camera of a 3D `scene` back and sideways, so that its axis titles fit a phone. */
  function fitSceneToPhone(scene) {
    for (const axis of "xyz") {
      scene.camera.eye[axis] *= 1.35;
      scene[`${axis}axis`].title.font = { size: 10 };
    }
    Object.assign(scene.camera.center, { x: 0.08, y: -0.08 });
  }

  function listModeBarButtons(plot) {
    if (plots3d.includes(plot)) return ["zoom3d", "tableRotation", "resetCameraDefault3d", "toImage"];
    return scatterPlots.includes(plot) ? ["autoScale2d", "resetScale2d", "toImage"] : ["toImage"];
  }

  function drawPlot(plot) {
    const isFirstDraw = !builders.has(plot);
    if (isFirstDraw) builders.set(plot, createBuilder(plot));
    const { data: traces, layout } = builders.get(plot)();
    if (isTouchScreen) layout.dragmode = false;
    if (layout.scene && plot.clientWidth < 500) fitSceneToPhone(layout.scene);
    Plotly.react(plot, traces, layout, {
      responsive: true, scrollZoom: false, showTips: false, displaylogo: false,
      displayModeBar: isTouchScreen ? false : "hover", modeBarButtons: [listModeBarButtons(plot)],
    });
    if (isFirstDraw && scatterPlots2d.includes(plot) && !isTouchScreen) {
      plot.on("plotly_click", ({ points }) => {
        updateState({ selectedRow: points[0].customdata });
        getElement("details").scrollIntoView();
      });
    }
  }

  /** Draw `newPlots` after `delay` ms, one per task so that the page stays responsive. */
  async function scheduleDraw(newPlots, delay = 0) {
    const isRunning = pendingPlots.size > 0;
    for (const plot of newPlots) pendingPlots.add(plot);
    if (isRunning) return;
    document.body.dataset.state = "drawing";
    await sleep(delay);
    for (const plot of pendingPlots) {
      await sleep(0);
      if (plot.clientWidth) drawPlot(plot);
      pendingPlots.delete(plot);
    }
    document.body.dataset.state = "drawn";
  }

  let expandedForPrint = [];

  /** Switch to the paper's width, or back. Plots have a fixed size, so this must precede printing. */
  function setPrinting(isEnabled) {
    if (isPrinting() === isEnabled) return;
    document.documentElement.classList.toggle("printing", isEnabled);
    if (isEnabled) expandedForPrint = [...document.querySelectorAll("details:not([open]):not(.rule, .print-collapsed)")];
    for (const details of expandedForPrint) details.open = isEnabled;
    // WebGL would draw too late for the printer, so these plots switch to SVG and back.
    if (isLargeDataset) {
      for (const plot of scatterPlots2d) {
        Plotly.purge(plot);
        builders.delete(plot);
      }
    }
    for (const plot of plots.filter(({ clientWidth }) => clientWidth)) {
      if (builders.has(plot)) Plotly.relayout(plot, { autosize: true });
      else drawPlot(plot);
    }
  }

  for (const plot of plots3d) plot.closest("figure").hidden = !hasWebGL();
  subscribe(["clusterFilter"], () => scheduleDraw(scatterPlots));
  subscribe(["selectedRow"], () => scheduleDraw(maps, TYPING_DEBOUNCE_MS));
  scheduleDraw([...plots.filter((plot) => !plots3d.includes(plot)), ...plots3d]);

  for (const button of document.querySelectorAll("[data-cluster]")) {
    const id = Number(button.dataset.cluster);
    button.addEventListener("click", () => updateState({ clusterFilter: state.clusterFilter === id ? null : id }));
    subscribe(["clusterFilter"], () => (button.ariaPressed = state.clusterFilter === id));
  }
  getElement("rotate")?.addEventListener("click", ({ target }) => (target.ariaPressed = target.ariaPressed !== "true"));
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
  matchMedia("print").addEventListener("change", ({ matches }) => setPrinting(matches));
}
