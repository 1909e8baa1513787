/** A media type without its parameters, in lower case: `Text/HTML; charset=utf-8` gives `text/html`. */
export const essenceOf = (mediaType: string): string => mediaType.replace(/;.*/s, "").trim().toLowerCase();
