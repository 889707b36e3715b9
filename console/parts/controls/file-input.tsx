import type { Ref } from "react";

interface Props {
  /** A button clicks it, since the browser's own control cannot be styled. */
  ref: Ref<HTMLInputElement>;
  accept?: string;
  onFiles(files: File[]): void;
}

export function FileInput({ onFiles, ...rest }: Props) {
  return (
    <input
      {...rest}
      type="file"
      multiple
      hidden
      onChange={({ target }) => {
        onFiles([...(target.files ?? [])]);
        target.value = "";
      }}
    />
  );
}
