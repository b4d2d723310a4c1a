/** @file Entry point. */

import { initializeEditPage } from "./edit/page.js";
import { initializeErrors } from "./errors.js";
import { initializeExplorePage } from "./explore/page.js";
import { initializeModels } from "./models.js";
import { initializeNavigation } from "./navigation.js";
import { startPolling } from "./resource.js";
import { initializeRunsPage } from "./runs/page.js";

initializeNavigation();
initializeModels();
initializeExplorePage();
initializeEditPage();
initializeRunsPage();
initializeErrors(); // last, so that an error is positioned after its control has been rendered
startPolling();
