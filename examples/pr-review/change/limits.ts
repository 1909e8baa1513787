export const MAX_DIFF_MIB = 32;
export const MAX_DIFF_BYTES = MAX_DIFF_MIB * 1024 * 1024;

/** GitHub lists no more than this for one pull request. */
export const MAX_FILES = 3000;

/** A larger file is served by its patch alone. */
export const MAX_CONTENT_BYTES = 1024 * 1024;
