// Opens DIRECTORY/tileset.json in CesiumJS, in headless Chromium, and prints what each view shows at its centre.
// Usage: node cesium.cjs CHROMIUM DIRECTORY VIEWS
// VIEWS is JSON: [{lon, lat, height, heading, pitch, imagePath}].

const fs = require("fs");
const http = require("http");
const path = require("path");
const { chromium } = require("playwright-core");

const [executablePath, directory, views] = process.argv.slice(2);
const cesiumDirectory = path.join(path.dirname(require.resolve("cesium/package.json")), "Build/Cesium");
const roots = { cesium: cesiumDirectory, set: directory };
const PAGE = `<!doctype html><link rel="icon" href="data:,"><link rel="stylesheet" href="cesium/Widgets/widgets.css">
<body style="margin: 0"><div id="globe" style="height: 100vh"></div><script src="cesium/Cesium.js"></script>`;

function handleRequest(request, response) {
  const [, root, ...rest] = new URL(request.url, "http://localhost").pathname.split("/");
  if (!roots[root]) return response.setHeader("Content-Type", "text/html").end(PAGE);
  if (request.url.endsWith(".js")) response.setHeader("Content-Type", "text/javascript");
  fs.readFile(path.join(roots[root], ...rest), (error, bytes) => response.writeHead(error ? 404 : 200).end(bytes));
}

async function loadTileset() {
  const options = { baseLayer: false, skyBox: false, useDefaultRenderLoop: false, msaaSamples: 1 };
  window.widget = new Cesium.CesiumWidget("globe", options);
  widget.scene.rethrowRenderErrors = true;
  window.tileset = widget.scene.primitives.add(await Cesium.Cesium3DTileset.fromUrl("set/tileset.json"));
  tileset.tileFailed.addEventListener(({ message }) => console.error(message));
}

async function renderView({ lon, lat, height, heading, pitch }) {
  const { scene, camera, canvas } = widget;
  const [radians, degrees] = [Cesium.Math.toRadians, Cesium.Math.toDegrees];
  const orientation = { heading: radians(heading), pitch: radians(pitch) };
  camera.setView({ destination: Cesium.Cartesian3.fromDegrees(lon, lat, height), orientation });
  const morningUtc = Cesium.JulianDate.fromIso8601("2024-06-21T10:00Z");
  const time = Cesium.JulianDate.addHours(morningUtc, -lon / 15, morningUtc);
  // Software rendering takes seconds per frame, so draw calls are disabled while the tiles load.
  const originalDraw = scene.context.draw;
  scene.context.draw = () => {};
  for (let idleFrames = 0; idleFrames < 3; idleFrames = tileset.tilesLoaded ? idleFrames + 1 : 0) {
    scene.initializeFrame();
    scene.render(time);
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  scene.context.draw = originalDraw;
  scene.render(time);
  const image = canvas.toDataURL().split(",")[1];
  const centre = new Cesium.Cartesian2(canvas.clientWidth / 2, canvas.clientHeight / 2);
  const [point, picked] = [scene.pickPosition(centre), scene.pick(centre)];
  const position = point && Cesium.Cartographic.fromCartesian(point);
  const ids = picked?.getPropertyIds?.();
  return {
    image,
    position: position ? [degrees(position.longitude), degrees(position.latitude), position.height] : null,
    tree: ids ? Object.fromEntries(ids.map((id) => [id, picked.getProperty(id)])) : null,
    drawn_tree_count: tileset.statistics.numberOfFeaturesSelected,
  };
}

async function main() {
  const server = http.createServer(handleRequest);
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const baseUrl = `http://127.0.0.1:${server.address().port}/`;
  const args = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args });
  try {
    const page = await browser.newPage({ viewport: { width: 800, height: 500 } });
    const [errors, results] = [[], []];
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    await page.route(
      (url) => !url.href.includes(baseUrl),
      (route) => errors.push(`unexpected request: ${route.request().url()}`) && route.abort(),
    );
    await page.goto(baseUrl);
    await page.evaluate(loadTileset);
    for (const view of JSON.parse(views)) {
      const { image, ...result } = await page.evaluate(renderView, view);
      fs.writeFileSync(view.imagePath, Buffer.from(image, "base64"));
      results.push(result);
    }
    console.log(JSON.stringify({ errors, results }));
  } finally {
    await browser.close();
    server.close();
  }
}

main();
