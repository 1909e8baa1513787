/** Whether a card, as its agent wrote it, is from the .NET SDK of 0.3. No other official SDK writes these fields, in this order. */
export const isFromDotnet = (written: string): boolean =>
  /"stateTransitionHistory":\s*\w+,\s*"extensions":/.test(written) &&
  /"supportsAuthenticatedExtendedCard":\s*\w+,\s*"additionalInterfaces":/.test(written);
