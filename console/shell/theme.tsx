import { Monitor, Moon, Sun } from "lucide-react";
import { type ReactNode, useState } from "react";

const THEMES = {
  system: { icon: Monitor, next: "light" },
  light: { icon: Sun, next: "dark" },
  dark: { icon: Moon, next: "system" },
} as const;
type Theme = keyof typeof THEMES;

const KEY = "legate-theme";

/** Storage throws where the browser's settings block it. */
export function savedTheme(): Theme {
  try {
    const saved = localStorage.getItem(KEY);
    return saved === "light" || saved === "dark" ? saved : "system";
  } catch {
    return "system";
  }
}

function saveTheme(theme: Theme): void {
  try {
    localStorage.setItem(KEY, theme);
  } catch {
    // It then lasts until the page is loaded again.
  }
}

export function applyTheme(theme: Theme): void {
  document.documentElement.dataset.theme = theme;
}

export function ThemeButton(): ReactNode {
  const [theme, setTheme] = useState(savedTheme);
  const { icon: Icon, next } = THEMES[theme];
  const label = `Theme: ${theme}. Change to ${next}`;
  function change(): void {
    setTheme(next);
    applyTheme(next);
    saveTheme(next);
  }
  return (
    <button type="button" className="button quiet square" aria-label={label} title={label} onClick={change}>
      <Icon />
    </button>
  );
}
