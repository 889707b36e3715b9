import type { ReactNode } from "react";

interface Props {
  title: string;
  about: string;
  tools?: ReactNode;
  children: ReactNode;
}

export function Page({ title, about, tools, children }: Props) {
  return (
    <div className="page">
      <header>
        <div className="grow">
          <h1>{title}</h1>
          <p className="muted">{about}</p>
        </div>
        {tools}
      </header>
      {children}
    </div>
  );
}
