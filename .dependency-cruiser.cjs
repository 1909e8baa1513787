// Imports point down these lists only. Folders that share a row may not import each other.
const layers = [["src/cli"], ["examples"], ["src/hub"], ["src/sdk"], ["src/a2a"], ["src/net"], ["src/authority"]];
const hubLayers = [
  ["checks"],
  ["mcp", "api", "mesh"],
  ["data"],
  ["gateway"],
  ["oauth"],
  ["delegation"],
  ["rooms"],
  ["directory"],
  ["limits"],
  ["journal"],
  ["keys"],
  ["store"],
].map((row) => row.map((folder) => `src/hub/${folder}`));

const downOnly = (rows) =>
  rows.flatMap((row, index) =>
    row.flatMap((folder) => {
      const above = rows
        .slice(0, index + 1)
        .flat()
        .filter((other) => other !== folder);
      if (above.length === 0) return [];
      const to = { path: `^(dist/)?(${above.join("|")})/` };
      return { name: `${folder}-imports-down`, severity: "error", from: { path: `^${folder}/` }, to };
    }),
  );

module.exports = {
  forbidden: [
    ...downOnly(layers),
    ...downOnly(hubLayers),
    { name: "no-cycles", severity: "error", from: {}, to: { circular: true } },
    { name: "resolvable", severity: "error", from: {}, to: { couldNotResolve: true } },
    {
      name: "examples-use-entry-points",
      severity: "error",
      from: { path: "^examples/" },
      to: { path: "^src/" },
    },
    {
      name: "console-uses-the-http-api",
      severity: "error",
      from: { path: "^console/" },
      to: { path: "^(examples|src)/", pathNot: "^src/authority/" },
    },
    {
      name: "nothing-imports-the-console",
      severity: "error",
      from: { pathNot: "^console/" },
      to: { path: "^console/" },
    },
    {
      name: "nothing-imports-the-fault-harness",
      severity: "error",
      from: { pathNot: "^chaos/" },
      to: { path: "^chaos/" },
    },
    {
      name: "the-checker-does-no-io",
      severity: "error",
      from: { path: "^chaos/check/" },
      to: {
        path: "^(chaos/(load|system)|src/(hub|net|sdk))/|^(node:)?(fs|net|http|child_process)",
        dependencyTypesNot: ["type-only"],
      },
    },
    {
      name: "cli-starts-a-hub-by-its-entry-point",
      severity: "error",
      from: { path: "^src/cli/" },
      to: { path: "^src/hub/[^/]+/" },
    },
    {
      name: "authority-does-no-io",
      severity: "error",
      from: { path: "^src/authority/" },
      to: { dependencyTypes: ["core"], pathNot: "crypto$" },
    },
    {
      name: "no-dev-dependencies-at-run-time",
      severity: "error",
      from: { path: "^(src|examples)/" },
      to: { dependencyTypes: ["npm-dev"], dependencyTypesNot: ["type-only"] },
    },
  ],
  options: {
    doNotFollow: { path: "node_modules|^dist/" },
    exclude: { path: "\\.test\\.ts$" },
    tsPreCompilationDeps: true,
    enhancedResolveOptions: { exportsFields: ["exports"], conditionNames: ["import", "node", "default", "types"] },
  },
};
