/** The fields that the .NET SDK of 0.3 always writes, in its order. The Java SDK differs only in the first of these. */
const DOTNET = [
  /"protocolVersion":\s*"[^"]*",\s*("documentationUrl":\s*(null|"[^"]*"),\s*)?"capabilities":/,
  /"stateTransitionHistory":\s*\w+,\s*"extensions":/,
  /"supportsAuthenticatedExtendedCard":\s*\w+,\s*"additionalInterfaces":/,
];

/** Whether a card, as its agent wrote it, is from the .NET SDK of 0.3. */
export const isFromDotnet = (written: string): boolean => DOTNET.every((fields) => fields.test(written));
