import "./styles/index.css";
import { CSPProvider } from "@base-ui/react/csp-provider";
import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { BrowserRouter } from "react-router";
import { BASE_PATH } from "./api/client.ts";
import { queries } from "./api/queries.ts";
import { Pages } from "./shell/pages.tsx";
import { applyTheme, savedTheme } from "./shell/theme.tsx";

applyTheme(savedTheme());

createRoot(document.getElementById("console") as HTMLElement).render(
  <StrictMode>
    <CSPProvider disableStyleElements>
      <QueryClientProvider client={queries}>
        <BrowserRouter basename={BASE_PATH}>
          <Pages />
        </BrowserRouter>
      </QueryClientProvider>
    </CSPProvider>
  </StrictMode>,
);
