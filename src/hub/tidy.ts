/** Another party's words, made short and safe to store and to print. */
export const tidy = (text: string): string => text.slice(0, 1000).replace(/[\p{Cc}\p{Surrogate}]/gu, " ");
