// Burns CPU in code that V8 names after the first argument, and says "warm" once it is compiled.

const secret = process.argv[2];
const loop = "{ let sum = 0; for (let i = 0; i < 1e6; i++) sum = (sum * 31 + i) | 0; return sum; }";

async function main() {
    (await import("node:fs")).writeFileSync("loaded.mjs", `export function loaded() ${loop}`);

    const { loaded } = await import(`file://${process.cwd()}/loaded.mjs?token=${secret}`);
    const { inline } = await import(
        `data:text/javascript,export function inline() ${loop} // ${secret}`
    );
    const pattern = new RegExp(`[ab]+c\n${secret}`);
    const text = "ab".repeat(500);

    for (let round = 0; ; round++) {
        loaded();
        inline();
        pattern.test(text);
        if (round === 20) console.log("warm");
    }
}

main();
