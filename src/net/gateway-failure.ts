/** A proxy's word that it got no answer from the server. Cloudflare has statuses of its own for that. */
export const isGatewayFailure = (status: number = 0): boolean =>
  status === 502 || status === 504 || (status >= 520 && status <= 530);
