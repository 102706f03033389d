// Times ez-tree's presets (median of ROUNDS runs), and prints their triangles and milliseconds.

// ez-tree loads textures on import, which requires a DOM `document`.
globalThis.document = { createElementNS: () => ({ addEventListener() {}, removeEventListener() {} }) };

const ROUNDS = 60;

import(`${process.env.NODE_PATH}/@dgreenheck/ez-tree/build/ez-tree.es.js`).then(({ Tree }) => {
  const trees = {};
  for (const preset of ["Aspen Large", "Oak Large", "Pine Large", "Ash Large"]) {
    const tree = new Tree();
    tree.loadPreset(preset);
    const times = Array.from({ length: ROUNDS }, (_, seed) => {
      tree.options.seed = seed;
      const startTime = performance.now();
      tree.generate();
      return performance.now() - startTime;
    });
    trees[preset] = { triangles: tree.triangleCount, milliseconds_per_tree: times.sort((a, b) => a - b)[ROUNDS / 2] };
  }
  console.log(JSON.stringify({ trees }));
});
