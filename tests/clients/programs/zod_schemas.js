// Prints the JSON Schemas that Zod makes of a few tools, in each of its output styles.
import { z } from "zod";

const Port = z.object({ code: z.string().regex(/^[A-Z]{5}$/), depth: z.literal([23, 47]), opened: z.iso.datetime() });
const Leg = z.object({
  port: Port,
  get next() {
    return Leg.nullable().optional();
  },
});
const tools = {
  voyage: z.object({
    first: Leg,
    home: Port.nullable().describe("Where it ends"),
    position: z.tuple([z.number().gt(-90), z.string()]),
    cargo: z.record(z.string(), z.int().positive()),
    extra: z.any(),
    crew: z.union([z.int(), z.array(z.email())]).default(3),
  }),
  find: z.discriminatedUnion("by", [
    z.object({ by: z.literal("name"), port: Port }),
    z.object({ by: z.literal("place"), latitude: z.number() }),
  ]),
  both: z.intersection(z.object({ tide: z.enum(["low", "high", ""]) }), Port),
};
const styles = { current: {}, shared: { reused: "ref" }, draft7: { target: "draft-7" }, api: { target: "openapi-3.0" } };
const schemas = Object.entries(tools).flatMap(([name, tool]) =>
  Object.entries(styles).map(([style, options]) => [`${name}_${style}`, z.toJSONSchema(tool, options)]),
);
console.log(JSON.stringify(Object.fromEntries(schemas)));
