export { visible } from "../../src/authority/visible.ts";
