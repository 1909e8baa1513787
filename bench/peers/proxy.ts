import proxy from "@fastify/http-proxy";
import Fastify from "fastify";

const [port, upstream = ""] = process.argv.slice(2);

await Fastify()
  .register(proxy, { upstream })
  .listen({ port: Number(port), host: "127.0.0.1" });
console.log("listening");
