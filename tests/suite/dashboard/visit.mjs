// Uses the dashboard as a person would. The checks share a browser and a daemon, and each goes on from the last.
import * as account from "./account.mjs";
import { browser, page } from "./browser.mjs";
import { daemon } from "./daemon.mjs";
import * as pages from "./pages.mjs";
import * as playground from "./playground.mjs";

const CHECKS = [
  account.aTokenSignsIn,
  playground.anInstallShowsItsProgressAndADataFrameIsATable,
  playground.theExamplesRun,
  playground.everyLanguageOfTheSchemaIsOffered,
  playground.aResultKeepsItsOrderItsDigitsAndItsType,
  playground.outputIsOnlyText,
  playground.aRefusedConnectionShowsItsDenialFirst,
  playground.filesPastTheListAreCounted,
  playground.liveOutputIsKeptOnCancel,
  playground.theEditorIsAnOrdinaryOne,
  playground.aDraftOutlastsAReload,
  playground.aNullThatMayBeInfinityIsExplained,
  pages.aCsvFileIsUploadedAnalysedAndDownloaded,
  pages.foldersAreBrowsedAndFilesDeleted,
  pages.aSessionIsInspectedAndClosed,
  pages.theAgentAnswers,
  pages.aFailedRunIsReadableInTheHistory,
  pages.theHistoryIsChartedFilteredAndPaged,
  pages.aHangingServerHoldsUpNoOtherAndAToolOpensReadyToRun,
  pages.theApiPagesCommandsWork,
  account.theStatusFollowsARun,
  account.aRestartSignsNobodyOutAndItsSettingsAreShown,
  account.aSignInWaitsForADaemonThatIsAway,
  account.aDraftOutlastsItsTokenButNotSigningOut,
  account.nothingRanOrCameFromElsewhere,
];

for (const check of CHECKS) {
  console.error(check.name);
  try {
    await check();
  } catch (error) {
    console.error(`The page says:\n${await page.locator("body").innerText()}\n\nThe daemon says:\n${daemon.log}`);
    throw error;
  }
}
await browser.close();
await daemon.stop();
console.log("visited");
