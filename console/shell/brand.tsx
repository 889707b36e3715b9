export function Brand() {
  return (
    <span className="brand">
      <img src="./logo.svg" alt="" width={24} height={24} />
      acp-gateway
    </span>
  );
}
