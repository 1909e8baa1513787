declare module "mime-types" {
  /** The usual extension of a media type, without its dot. */
  export function extension(mediaType: string): string | false;
  /** The media type that a file's name or extension stands for. */
  export function lookup(name: string): string | false;
}
