// The probe of Jest and Vitest. Each Node.js of a test command loads it as it starts, and if that
// process is one of the two, this adds the arguments that make it write a JSON report.
const fs = require("fs");
const path = require("path");

const RUNNING = "NICEEVAL_TESTS_RUNNING";
const NAME_FILTER = /^(-t|--testNamePattern|--test-name-pattern)(=|$)/;

function withCanary(args, canary) {
  return args.map((arg, at) => {
    const isFilter = NAME_FILTER.exec(arg)?.[2] === "=" || NAME_FILTER.exec(args[at - 1])?.[2] === "";
    return isFilter ? `${arg}|${canary}` : arg;
  });
}

function withoutOutputFile(args) {
  return args.filter((arg, at) => !arg.startsWith("--outputFile") && args[at - 1] !== "--outputFile");
}

// The canaries always fail, and the rest of the command must still run. Jest sets its code in a
// listener of its own, so this must come after every listener.
function exitWithZeroOnceReported(report) {
  const emit = process.emit;
  process.emit = function (event, ...rest) {
    const result = emit.call(this, event, ...rest);
    if (event === "exit" && process.exitCode === 1 && fs.existsSync(report)) process.exitCode = 0;
    return result;
  };
}

const runner = /^(jest|vitest)(\.[cm]?js)?$/.exec(path.basename(process.argv[1] || ""))?.[1];
if (runner && !process.env[RUNNING]) {
  const settings = JSON.parse(fs.readFileSync(path.join(__dirname, "settings.json"), "utf8"));
  const report = path.join(__dirname, "out", `js-${process.pid}.json`);
  const given = withCanary(withoutOutputFile(process.argv.splice(2)), settings.canary);
  const files = settings.files.map((file) => path.join(fs.realpathSync(settings.workdir), file));
  process.env[RUNNING] = runner;
  // A test that looks for a program is to find the real one.
  process.env.PATH = process.env.PATH.replace(`${__dirname}/bin:`, "");
  // Otherwise a missing snapshot is written, and its test passes.
  process.env.CI = "true";
  if (runner === "jest") {
    const patterns = files.map((file) => file.replace(/[^\w/]/g, "\\$&"));
    process.argv.push(...patterns, ...given.filter((arg) => !/^(-b|--bail(=\d+)?)$/.test(arg)));
    process.argv.push("--json", `--outputFile=${report}`, "--ci", "--watch=false", "--watchAll=false");
  } else {
    process.argv.push(...given, "--reporter=json", `--outputFile=${report}`, ...files);
  }
  exitWithZeroOnceReported(report);
}
