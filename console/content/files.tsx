import { Download, ExternalLink } from "lucide-react";
import type { ReactNode } from "react";
import { linkTo, type Piece } from "./pieces.ts";
import { asText } from "./shapes.ts";
import { visible } from "./visible.ts";

export function DownloadLink({ href, children = "Download" }: { href: string; children?: ReactNode }): ReactNode {
  return (
    <a className="button quiet small" download href={href}>
      <Download /> {children}
    </a>
  );
}

/** The link's words are the host that the browser will go to, whatever the agent called it. */
function Outside({ url }: { url: string }): ReactNode {
  const link = linkTo(url, location.origin);
  if (!link) return <span className="soft">The console does not link to this address.</span>;
  return (
    <a className="outside" href={link.href} title={link.href} target="_blank" rel="noopener noreferrer">
      <ExternalLink /> Open at {link.host}
    </a>
  );
}

/** What the reader can do with one part. It stands outside the frame, since only the hub makes links and buttons. */
export function FileRow({ of, href }: { of: Piece; href: string | undefined }): ReactNode {
  const name = asText(of.filename);
  const noun = typeof of.text === "string" ? "Text" : of.data !== undefined ? "Data" : "File";
  return (
    <li>
      <span className="clipped">
        {noun} {name ? <code>{visible(name.slice(-120))}</code> : `in part ${Number(of.place) + 1}`}
      </span>
      {typeof of.url === "string" ? <Outside url={of.url} /> : href && <DownloadLink href={href} />}
    </li>
  );
}
