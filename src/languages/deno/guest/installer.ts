// Asks the engine for packages.

/** Its message is all that the user needs. */
export class Refusal extends Error {}

const NO_INSTALLS = "this run has no network, and its policy installs no packages (`packages.install` is false)";

/** Gives the packages that the workspace did not have. It waits for as long as the installer takes. */
export async function ask(request: { packages: string[] } | { needs: { imports: string[] } }): Promise<string[]> {
  const connection = await Deno.connect({ hostname: "127.0.0.1", port: 5 }).catch(() => {
    throw new Refusal(NO_INSTALLS);
  });
  const line = new TextEncoder().encode(JSON.stringify({ manager: "npm", ...request }) + "\n");
  for (let sent = 0; sent < line.length;) sent += await connection.write(line.subarray(sent));
  const { installed, error } = await new Response(connection.readable).json();
  if (error) throw new Refusal(error);
  return installed;
}
