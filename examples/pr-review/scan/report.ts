export const SEVERITIES = ["low", "medium", "high", "critical"] as const;
export type Severity = (typeof SEVERITIES)[number];

export type Finding = {
  file: string;
  /** An added line, numbered as in the new file. */
  line: number;
  /** `sql-injection`, `shell-injection`, `eval`, or `secret-` and the secret's kind. */
  rule: string;
  severity: Severity;
  /** Fixed text: never a secret, nor any other part of the source. */
  message: string;
};

export type Report = {
  findings: Finding[];
  /** The highest severity among the findings. */
  risk_level: "none" | Severity;
  /** The files whose added lines were read, those checked only for secrets included. */
  analysed: number;
  /** The files that were not analysed, or only in part. */
  skipped: { file: string; reason: string }[];
};
