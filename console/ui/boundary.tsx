import { Component, type ReactNode } from "react";

interface Props {
  instead(error: Error): ReactNode;
  children: ReactNode;
}

/** Keeps a part that cannot be drawn from taking the rest of the page with it. */
export class Boundary extends Component<Props, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    return this.state.error ? this.props.instead(this.state.error) : this.props.children;
  }
}
